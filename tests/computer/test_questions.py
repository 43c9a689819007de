"""A question says all that an action sends, or the action is refused."""

import pytest
from browsing import act, browser, do, drive, paths, publish

TOKEN = "<input type=hidden name=csrf value=k3J9x0QpLm2Vb7Nw4Rt8Yz1Ac5Df6Gh>"
AMOUNT = "<label>Amount <input name=amount value=12500></label>"


def form(fields):
    return f"<form id=f method=post action=/effect>{fields}<button>Pay</button></form>"


def lines(count, value):
    return "".join(f"<label>Line <input name=n{n} value='{value}'></label>" for n in range(count))


def pay(site, html, *first, **options):
    publish(site, index=html)
    return drive(browser(site.url, **options), act(*first, do("click", "Pay")), agrees=bool)


def test_every_field_of_a_long_form_is_said_and_one_yes_is_enough(site):
    fields = (
        f"{lines(31, 'abc')}<textarea name=note>{'word ' * 20}\nend</textarea>{TOKEN}"
        "<select name=extras multiple><option selected value=1>Bike<option selected value=2>Dog</select>"
        "<input type=radio name=speed value=fast checked><input type=hidden name=fee value=1250>"
        "<input name=off value=unsent disabled><input name=elements value='a*'>"
    )
    run = pay(site, form(fields) + AMOUNT.replace("<input", "<input form=f"))
    assert run.questions == [
        f"Shall I press Pay? That sends {'Line abc, ' * 31}note {'word ' * 20}space new line end, "
        "extras Bike, extras Dog, speed fast, fee 1,250, elements a star, Amount 12,500, "
        "a code of the page's own."
    ]
    assert "/effect" in paths(site)


@pytest.mark.parametrize(
    "html",
    [
        form(lines(12, "a rather long line of an address " * 2) + AMOUNT),
        "<button onclick=\"fetch('/effect', {method: 'POST', body: new Uint8Array([255, 0])})\">Pay</button>",
    ],
    ids=["long", "binary"],
)
def test_what_cannot_be_read_out_is_refused_with_its_cause(site, html):
    run = pay(site, html)
    assert (paths(site), run.steps[0][1]) == (["/"], "refused")
    assert "cannot be read out in full" in run.prompts[-1] and "can't read out all" in run.result


@pytest.mark.parametrize(
    "body",
    [
        "JSON.stringify({amount: +a.value, key: k.value})",
        "new URLSearchParams({amount: a.value, key: k.value})",
        "(d = new FormData(), d.set('amount', a.value), d.set('key', k.value), d)",
        "new Blob([JSON.stringify({amount: a.value, key: k.value})])",
    ],
    ids=["json", "encoded", "multipart", "blob"],
)
def test_a_yes_to_a_button_is_no_yes_to_what_its_script_sends(site, body):
    html = (
        "<input id=a aria-label=Amount><input id=k aria-label=Key type=password>"
        f"<button onclick=\"fetch('/effect', {{method: 'POST', body: {body}}})\">Pay</button>"
    )
    typing = do("type", "Amount", "1250"), do("type", "Key", secret="key")
    run = pay(site, html, *typing, secrets={"key": 'open "sesame"/42'})
    assert run.questions[-1].endswith("That sends amount 1,250, key secret key. Shall I go on?")
    assert "/effect" in paths(site) and "sesame" not in run.everything


def test_a_value_that_a_script_changes_after_the_yes_is_asked_about(site):
    run = pay(site, form(AMOUNT).replace("<form", "<form onsubmit='amount.value = 99000'"))
    assert len(run.questions) == 2 and "amount 99,000" in run.questions[1]


def test_a_fee_in_a_dialog_is_asked_about_and_an_encoded_secret_is_not_said(site):
    send = "fetch('/effect', {method: 'POST', body: JSON.stringify({k: btoa(k.value)})})"
    html = "<input id=k aria-label=Key type=password>"
    html += f"<button onclick=\"confirm('It costs $50') && {send}\">Pay</button>"
    run = pay(site, html, do("type", "Key", secret="key"), secrets={"key": "sesame"})
    assert run.questions[1] == "The page says: It costs $50. Shall I go on?"
    assert run.questions[2].endswith("That sends k. Shall I go on?")


def test_the_end_of_a_long_row_a_long_dialog_and_a_long_query_is_said(site):
    words = "with a view " * 20
    publish(
        site,
        index=f"<table><tr><td>Cabin {words}<td>$1250<td><button>Pay</button></table>"
        f"<button onclick=\"confirm('Cabin {words} for $1250')\">Next</button>",
    )
    address = do("navigate", text=f"/a?note={words * 2}&amount=1250".replace(" ", "+"))
    run = drive(site, act(do("click", "Pay"), do("click", "Next"), address), agrees=bool)
    assert ["1250" in question.replace("1,", "1") for question in run.questions] == [True] * 3


def test_a_secret_is_only_ever_typed(site):
    publish(site, index="<p>Hello</p>")
    run = drive(browser(site.url, secrets={"key": "sesame"}), act(do("navigate", text="/a", secret="key")))
    assert (paths(site), run.steps[0][1]) == (["/"], "refused")
