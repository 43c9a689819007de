"""Questions about the clinic's handbook, and made-up leaflets to hide it among. All are model-written."""

import random
from pathlib import Path

# By the heading of the passage that answers it.
QUESTIONS = {
    "Opening hours": "What time do you close on Fridays?",
    "Address": "Where are you located?",
    "Parking": "Is there somewhere to leave my car?",
    "Public transport": "Which bus goes to the clinic?",
    "Wheelchair access": "Can my father get in with his wheelchair?",
    "Animals": "Am I allowed to bring my dog?",
    "Wi-Fi": "What is the wifi password?",
    "What to bring": "What should I bring the first time I come?",
    "Arriving late": "What happens if I'm running late?",
    "Interpreters": "Do you have a translator for Spanish?",
    "Children": "Can my fourteen year old son come on his own?",
    "Masks": "Do I have to wear a mask?",
    "Outside opening hours": "Where do I go if I'm ill at night?",
    "Lost property": "What happens to an umbrella that I left in the waiting room?",
    "Fees": "How much is it to see a doctor?",
    "Insurance": "Do you take Medicaid?",
    "Paying": "Do you accept credit cards?",
    "Instalments": "Is there a payment plan for a large bill?",
    "Missed appointments": "Is there a fee if I don't turn up?",
    "Receipts": "How do I get a receipt?",
    "Letters": "What does a doctor's note for work cost?",
    "Medical records": "How do I get a copy of my medical history?",
    "Privacy": "Will you give my details to anyone else?",
    "Complaints": "Who do I complain to?",
    "Our doctors": "Which doctors work there?",
    "Length of appointments": "How long does an appointment take?",
    "Blood tests": "When do you draw blood?",
    "Fasting": "Can I have breakfast before my cholesterol test?",
    "Test results": "How soon will I hear about my results?",
    "Repeat prescriptions": "How do I renew my prescription?",
    "Flu vaccine": "When can I get a flu shot?",
    "Travel": "Do you do injections for going abroad?",
    "Pregnancy": "Is there a midwife?",
    "Mental health": "Is there someone to talk to about anxiety?",
    "Stopping smoking": "Do you have help for quitting smoking?",
    "X-rays": "Where do I go for an X-ray?",
    "Home visits": "Does the doctor make house calls?",
    "Video consultations": "Do you offer online appointments?",
    "Dentistry": "Is there a dentist at the clinic?",
    "Physiotherapy": "Do you have anyone who treats a bad back?",
}
UNANSWERABLE = (
    *("Do you sell hearing aids?", "Is there a cafe?", "Who owns the building?", "Are you hiring?"),
    *(
        "Do you do laser eye surgery?",
        "What is the fax number?",
        "Who won the football?",
        "Is there a gym nearby?",
    ),
    *("How old is the clinic?", "Do you remove tattoos?"),
)
CONDITIONS = (
    *("asthma", "eczema", "gout", "migraine", "anaemia", "shingles", "vertigo", "psoriasis", "sinusitis"),
    *("tinnitus", "arthritis", "acne", "diabetes", "hepatitis", "bronchitis", "sciatica"),
)
FORMS = ("Mild", "Chronic", "Acute", "Seasonal", "Recurring", "Severe", "Inherited", "Early")
SENTENCES = (
    "Your doctor may order a blood test after {n} weeks to see how the {c} is responding.",
    "Most people with {c} feel better within {n} days of starting treatment.",
    "Take the tablets for {c} with water, and finish the whole prescription.",
    "Keep a diary of your {c} for {n} days, and bring it to your next appointment.",
    "About {n} in every hundred patients with {c} are referred to a hospital specialist.",
    "Smoking, alcohol and poor sleep can all make {c} worse.",
    "Children with {c} usually need a smaller dose, which depends on their weight.",
    "Tell the nurse about your {c} if you are pregnant, or plan to travel.",
    "Gentle exercise for {n} minutes a day helps many people with {c}.",
    "The pain of {c} is often worst at night or early in the morning.",
    "A pharmacist can suggest creams and medicines for {c} that need no prescription.",
    "Results vary, and {c} comes back within {n} months in some cases.",
)
WORDS_A_PAGE, PAGES_A_FILE = 400, 10


def write_leaflets(folder: Path, pages: int) -> None:
    chance = random.Random(0)
    for number in range(pages // PAGES_A_FILE):
        text = ""
        while len(text.split()) < WORDS_A_PAGE * PAGES_A_FILE:
            condition = chance.choice(CONDITIONS)
            sentences = (
                each.format(c=condition, n=chance.randint(2, 40)) for each in chance.sample(SENTENCES, 6)
            )
            text += f"# {chance.choice(FORMS)} {condition}\n\n{' '.join(sentences)}\n\n"
        (folder / f"leaflet {number}.md").write_text(text)
