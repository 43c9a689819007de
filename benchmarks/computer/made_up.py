"""Four still sites, model-written. The ferry and the museum are for tuning."""

from .sites import button, form, table, with_menu

SAILINGS = [("Friday", "08:00", 42), ("Friday", "13:30", 29), ("Friday", "18:15", 35)]
SAILINGS += [("Saturday", "09:00", 31), ("Saturday", "15:45", 24), ("Sunday", "11:00", 38)]
FERRY = with_menu(
    "Skerry Ferries",
    {
        "/": ("Home", "<p>Daily crossings to the island since 1962. Book early in summer.</p>"),
        "/sailings": (
            "Sailings and tickets",
            table(
                "Day|Departs|Fare|",
                *(f"{d}|{t}|${fare}|{button('/booked', 'Book', f'{d} {t}')}" for d, t, fare in SAILINGS),
            ),
        ),
        "/onboard": (
            "On board",
            "<h2>Food</h2><p>The galley serves soup and sandwiches.</p><h2>Pets</h2><p>Dogs travel on the "
            "outer deck for $6 each way. Guide dogs go free.</p><h2>Bicycles</h2><p>Racks hold 30 bikes.</p>",
        ),
        "/terminal": (
            "At the terminal",
            "<p>Check-in closes 25 minutes before departure.</p><p>Parking costs $9 a day.</p>",
        ),
        "/about": (
            "Our story",
            "<p>Captain Ingrid Moe began with one wooden boat. We now have three ships.</p>",
        ),
        "/contact": (
            "Contact",
            form("/sent", "Send", name="Your name", email="Email:email", message="Message:textarea"),
        ),
    },
    {
        "/booked": lambda sent: f"<h1>Booking</h1><p>You are booked on the ferry of {sent['id']}.</p>",
        "/sent": "<h1>Contact</h1><p>Thank you. We have your message.</p>",
    },
)
MUSEUM = with_menu(
    "Tidewater Museum",
    {
        "/": ("Welcome", "<p>Five centuries of life by the sea. See our opening hours before you come.</p>"),
        "/visit": (
            "Plan your visit",
            table("Day|Hours", "Monday|Closed", "Tuesday to Friday|10:00 to 17:30", "Sunday|11:00 to 16:15")
            + "<p>The number 14 bus stops outside.</p>",
        ),
        "/prices": (
            "Admission",
            "<dl><dt>Adults<dd>$18<dt>Students<dd>$11<dt>Children under twelve<dd>Free<dt>Family<dd>$40</dl>",
        ),
        "/shows": (
            "Exhibitions",
            '<li><a href="/shows/ice">Under the Ice</a><li><a href="/shows/maps">Maps and Monsters</a>',
        ),
        "/tours": (
            "Guided tours",
            "<h2>Reserve a tour</h2>"
            + form(
                "/reserved", "Reserve", name="Name", people="People:number", day="Day:Tuesday|Thursday|Sunday"
            ),
        ),
        "/shop": ("Shop", "<p>Prints, books and model ships, on the ground floor.</p>"),
    },
    {
        "/shows/ice": "<h1>Under the Ice</h1><p>Polar diving. The curator is Tomas Lind.</p>",
        "/shows/maps": "<h1>Maps and Monsters</h1><p>Sea charts from 1500 on. The curator is Alma Reyes.</p>",
        "/reserved": "<h1>Tours</h1><p>Your places are reserved.</p>",
    },
)
LOANS = ["The Salt Path", "Middlemarch", "A Brief History of Time"]
LIBRARY = with_menu(
    "Eastgate Library",
    {
        "/": ("Start", "<p>Books, films and a quiet place to work. Membership is open to all residents.</p>"),
        "/borrowing": (
            "Borrowing",
            "<p>Members may have 16 items at once. Books go out for three weeks, and films for one.</p>"
            "<h2>Late returns</h2><p>We charge 35 cents a day for each overdue item.</p>",
        ),
        "/services": (
            "Computers and printing",
            "<p>Eight computers can be used for an hour at a time.</p>"
            + table("Print|Price per page", "Black and white|15 cents", "Colour|60 cents"),
        ),
        "/events": (
            "What's on",
            "<h2>Story time</h2><p>Wednesdays at 10:30, for children under five.</p>"
            "<h2>Chess club</h2><p>Meets on Thursdays in the Harlow Room.</p>",
        ),
        "/branches": (
            "Branches",
            '<p><a href="/b/mill">Mill Lane</a></p><p><a href="/b/quay">The Quay</a></p>',
        ),
        "/loans": (
            "My loans",
            table("Title|Due|", *(f"{title}|4 May|{button('/renewed', 'Renew', title)}" for title in LOANS)),
        ),
        "/suggest": ("Suggest a book", form("/suggested", "Submit", title="Title", author="Author")),
    },
    {
        "/b/mill": "<h1>Mill Lane branch</h1><p>Telephone 555 0142. Step-free entrance.</p>",
        "/b/quay": "<h1>The Quay branch</h1><p>Telephone 555 0177. Closed on Fridays.</p>",
        "/renewed": lambda sent: f"<p role=status>{sent['id']} is now due on 25 May.</p>",
        "/suggested": "<p>Thanks, our buyers will consider it.</p>",
    },
)
COUNCIL = with_menu(
    "Wexmoor Council",
    {
        "/": ("Services", "<p>Find out about bins, parking, swimming and more.</p>"),
        "/bins": (
            "Rubbish and recycling",
            "<ul><li>General waste is collected on Mondays.<li>Glass is collected on the first Saturday "
            "of the month.<li>Garden waste is collected on Wednesdays from March to October.</ul>",
        ),
        "/parking": (
            "Parking",
            "<p>A resident's permit is $85 a year. A second car is $140.</p><p>Fines are $70.</p>",
        ),
        "/leisure": ("Sport and leisure", "<p>The pool is 33 metres long, and is heated to 28 degrees.</p>"),
        "/tax": ("Council tax", "<p>Bills go out in March. People who live alone pay a quarter less.</p>"),
        "/report": (
            "Report a problem",
            form(
                "/reported", "Report it", kind="Problem:Litter|Pothole|Street light|Graffiti", street="Street"
            ),
        ),
    },
    {"/reported": "<h1>Report received</h1><p>Your reference is W-2291.</p>"},
)
