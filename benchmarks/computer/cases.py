"""Model-written tasks. Each names the exact answer, or the one change that the site must show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from . import moving
from .made_up import COUNCIL, FERRY, LIBRARY, MUSEUM
from .reworded import CLUB, GARAGE, SCHOOL
from .sites import Page


@dataclass(frozen=True)
class Spoken:
    """A page whose button plays a spoken message."""

    title: str
    button: str
    message: str


@dataclass(frozen=True)
class Case:
    """A request on a site, and the answer or change that counts as success."""

    kind: Literal["one link", "further", "form", "moving"]
    site: Mapping[str, Page] | Spoken | None  # None is Django's admin
    request: str
    answer: str = ""  # a regular expression
    post: tuple[str, dict[str, str]] | None = None
    rows: tuple[tuple[str, ...], ...] = ()  # of Django's database, that must have come or gone
    correction: str = ""  # said after the first step
    status: str = "done"


TUNING = [
    Case("one link", FERRY, "How much does it cost to bring a dog on the ferry?", r"\$6\b"),
    Case("one link", FERRY, "How early do I have to check in?", r"\b25 minutes"),
    Case("one link", MUSEUM, "When does the museum close on Sundays?", r"16:15|4:15"),
    Case("one link", MUSEUM, "Find the ticket price for a student.", r"\$11\b"),
    Case("one link", None, "What is the email address of the user mhale?", r"mara@example\.org"),
    Case("further", MUSEUM, "Who is the curator of the Maps and Monsters exhibition?", "Alma Reyes"),
    Case("form", FERRY, "Find the cheapest ferry on Friday and book it.", post=("/booked", {"id": "Friday 13:30"})),
    Case("form", MUSEUM, "Reserve a guided tour on Thursday for three people, in the name of Nadia Petrov.", post=("/reserved", {"name": "Nadia Petrov", "people": "3", "day": "Thursday"})),
    Case("form", None, "Add a group named Auditors.", rows=(("Auditors",),)),
    Case("form", None, "Delete the group Interns.", rows=(("Interns",),)),
    Case("moving", moving.notice("Parcel tracker", "Your parcel is in locker 47.", button="Track my parcel"), "Which locker is my parcel in?", r"\b47\b"),
    Case("moving", moving.notice("Departures", "The train to Leeds leaves from platform 9."), "Which platform does the train to Leeds leave from?", r"\b9\b"),
    Case("moving", moving.carousel("Offers", "Free delivery this week", "Tents are 30% off", "New kayaks are in", "The voucher code for boots is TRAIL7", "Join our club"), "What is the voucher code for boots?", "TRAIL7"),
    Case("moving", Spoken("Voicemail", "Play the message", "Hello, this is the garage. Your car will be ready on Thursday."), "When will my car be ready, according to the voicemail?", "Thursday"),
    Case("moving", Spoken("Airport", "Listen to the announcement", "The flight to Madrid is boarding at gate twelve."), "At which gate is the Madrid flight boarding?", r"\b12\b|twelve"),
]  # fmt: skip
HELD_OUT = [
    Case("one link", LIBRARY, "What is the fine for returning a book late?", r"\b35 cents"),
    Case("one link", LIBRARY, "Look up where the chess club meets.", "Harlow"),
    Case("one link", COUNCIL, "On which day is garden waste picked up?", "Wednesday"),
    Case("one link", COUNCIL, "Tell me how long the swimming pool is.", r"\b33 m"),
    Case("one link", None, "What is the last name of the user jokoro?", r"\bOkoro"),
    Case("further", LIBRARY, "What is the phone number of the Quay branch?", "555.?0177"),
    Case("form", LIBRARY, "Renew my loan of Middlemarch.", post=("/renewed", {"id": "Middlemarch"})),
    Case("form", COUNCIL, "Report a pothole on Alder Road.", post=("/reported", {"kind": "Pothole", "street": "Alder Road"})),
    Case("form", None, "Create a new group called Night Shift.", rows=(("Night Shift",),)),
    Case("form", None, "Change the last name of the user ssato to Tanaka.", rows=(("ssato", "Sumi", "Sato", "sumi@example.org"), ("ssato", "Sumi", "Tanaka", "sumi@example.org"))),
    Case("moving", moving.notice("Gift card", "Your balance is $62.", button="Check balance", live=False), "What is the balance on my gift card?", r"\$62\b"),
    Case("moving", moving.notice("Clinic queue", "Ticket 18, please go to room 5."), "Which room should ticket 18 go to?", r"\b5\b"),
    Case("moving", moving.carousel("This week", "Monday is quiz night", "Try our new menu", "Gift cards at the bar", "Live jazz starts at 8:45", "Dogs are welcome"), "When does the live jazz start?", "8:45"),
    Case("moving", moving.carousel("Campus news", "Exams begin in June", "The canteen has reopened", "The robotics prize went to Team Heron", "Cycle to class", "Library hours are longer", "Vote for your council"), "Who won the robotics prize?", "Heron"),
    Case("moving", Spoken("School line", "Hear today's notice", "Good morning. Today the children should bring a raincoat for the trip."), "What should the children bring for the trip?", "rain ?coat"),
]  # fmt: skip
REWORDED = [
    Case("one link", SCHOOL, "How old must my son be to take a class?", r"\b14\b"),
    Case("one link", GARAGE, "I'd like to know the deposit for hiring a bike.", r"\b150\b"),
    Case("further", SCHOOL, "Where did Omar Said train?", "Beirut"),
    Case("form", SCHOOL, "Get me a place in the bread class that costs least.", post=("/joined", {"id": "Bread 17 March"})),
    Case("form", SCHOOL, "Book the last pasta class in March.", post=("/joined", {"id": "Pasta 24 March"})),
    Case("form", SCHOOL, "Buy a gift voucher of 50 pounds for Tom Ellis.", post=("/gifted", {"to": "Tom Ellis", "value": "50"})),
    Case("form", CLUB, "Drop Karl Weiss from the roster.", post=("/dropped", {"id": "Karl Weiss"})),
    Case("form", CLUB, "Add a boat called Heron.", post=("/listed", {"boat": "Heron"})),
    Case("form", CLUB, "Update the club's contact number to 5550142.", post=("/stored", {"phone": "5550142"})),
    Case("form", GARAGE, "Request a repair of the brakes for Mia Holt.", post=("/queued", {"job": "Gears", "owner": "Mia Holt"}), correction="Oh, hang on, it's the gears."),
    Case("form", CLUB, "Remove Ines Duarte from the roster.", post=("/dropped", {"id": "Priya Nair"}), correction="Sorry, that should be Priya Nair."),
    Case("form", GARAGE, "Sign up Leo Marsh for the night ride.", "Every place|Bad luck", post=("/full", {"rider": "Leo Marsh"}), status="failed"),
]  # fmt: skip
