"""Three model-written sites that share no wording with the others. No rule may be tuned on them."""

from .sites import button, form, table, with_menu

CLASSES = [("Bread", "3 March", 55), ("Bread", "17 March", 40), ("Bread", "31 March", 48)]
CLASSES += [("Pasta", "10 March", 60), ("Pasta", "24 March", 45), ("Curry", "12 March", 52)]
SCHOOL = with_menu(
    "Copper Pot Cookery",
    {
        "/": ("Hello", "<p>Small groups, good ingredients, and lunch together afterwards.</p>"),
        "/classes": (
            "Class calendar",
            table(
                "Subject|Date|Cost|",
                *(
                    f"{subject}|{date}|GBP {cost}|{button('/joined', 'Take a place', f'{subject} {date}')}"
                    for subject, date, cost in CLASSES
                ),
            ),
        ),
        "/kit": (
            "Before you come",
            "<p>We lend aprons and knives.</p><p>Cooks must be at least 14 years old.</p>",
        ),
        "/people": (
            "Teachers",
            '<p><a href="/p/lena">Lena Brandt</a></p><p><a href="/p/omar">Omar Said</a></p>',
        ),
        "/voucher": (
            "Gift vouchers",
            form("/gifted", "Get voucher", to="Recipient", value="Value in pounds:number"),
        ),
    },
    {
        "/p/lena": "<h1>Lena Brandt</h1><p>She trained in Lyon, and teaches pastry.</p>",
        "/p/omar": "<h1>Omar Said</h1><p>He trained in Beirut, and teaches bread.</p>",
        "/joined": lambda sent: f"<h1>See you soon</h1><p>An apron is waiting at {sent['id']}.</p>",
        "/gifted": "<h1>Lovely</h1><p>The voucher is on its way.</p>",
    },
)
PLAYERS = ["Ines Duarte", "Karl Weiss", "Priya Nair"]
CLUB = with_menu(
    "Riverside Rowing",
    {
        "/": ("Dashboard", "<p>The secretary's pages. The season opens in April.</p>"),
        "/roster": (
            "Roster",
            table("Rower|", *(f"{name}|{button('/dropped', 'Take off roster', name)}" for name in PLAYERS)),
        ),
        "/boats": (
            "Boats",
            table("Boat|Seats", "Kingfisher|4", "Otter|8")
            + "<h2>Another boat</h2>"
            + form("/listed", "Put on the list", boat="Boat name"),
        ),
        "/profile": (
            "Club details",
            form("/stored", "Keep these details", phone="Contact number"),
        ),
    },
    {
        "/dropped": lambda sent: f"<p>{sent['id']} no longer rows with us.</p>",
        "/listed": lambda sent: f"<p>{sent['boat']} now appears among the boats.</p>",
        "/stored": "<p>All up to date.</p>",
    },
)
GARAGE = with_menu(
    "Hilltop Cycles",
    {
        "/": ("Front page", "<p>Repairs, spares and hire, behind the station.</p>"),
        "/hire": (
            "Hire",
            "<p>A tandem is 32 euros a day.</p><p>We hold a deposit of 150 euros until you return.</p>",
        ),
        "/workshop": (
            "Workshop",
            "<h2>Ask for a repair</h2>"
            + form("/queued", "Off it goes", job="Job:Puncture|Brakes|Gears", owner="Owner"),
        ),
        "/rides": ("Group rides", "<h2>Night ride</h2>" + form("/full", "Count me in", rider="Rider")),
    },
    {
        "/queued": "<h1>In the queue</h1><p>Bring the bike any morning.</p>",
        "/full": "<h1>Bad luck</h1><p>Every place on the night ride is taken.</p>",
    },
)
