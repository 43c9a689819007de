"""What the word lists make of a turn. The cases are model-written and model-labelled."""

import pytest

from voice_server.languages import language_of

# The language, the task's request, the turn, and its meaning. With "else", it steers nothing.
TURNS = """
en|I want a refund.|Cancel the refund please.|cancel
en|Book a table for tonight.|Oh, just forget it, thanks.|cancel
en|Where is my parcel?|Actually, never mind.|cancel
en|Find me a flight to Rome.|Okay, stop searching now.|cancel
en|Get me the forecast.|Could you cancel that?|cancel
en|Order a taxi to the station.|No, wait, cancel the taxi.|cancel
en|Check the weather in Oslo.|Never mind the weather.|cancel
en|What do I owe?|Sorry, I don't need to know.|cancel
en|Where is my parcel?|Don't bother, it has just turned up.|unsure
en|Send me the invoice.|I'd like you to drop it.|unsure
en|Where is my parcel?|Leave it at the front door.|else
en|Deliver the box on Monday.|Drop it off with my neighbour.|else
en|Have my parcel left at the front door.|Leave it at the front door.|else
en|Book a room with a view.|I never mind a bit of noise.|else
en|I want a refund.|Don't cancel that.|else
en|Book a table for tonight.|There's no need for a high chair.|else
en|When is my appointment?|Cancel my appointment.|else
en|Renew my subscription.|Can I cancel it later if I move?|else
en|I want a refund.|Cancel newsletter.|else
en|Send a technician.|I always forget that you close early.|else
en|Where is my order?|Are you still open on Sunday?|else
en|Book a service for my bike.|How long will it take to walk there?|else
en|Where is my order?|Any news about the summer sale?|else
en|Book a table for tonight.|What are you doing for New Year's Eve?|else
en|Order a cake.|Is it ready to eat when it arrives?|else
en|Update my address.|Do I need any updates for the app?|else
en|Where is my order?|Any news on my order?|status
en|I want a refund.|So, how's the refund going?|status
en|Where is my order?|Are you still working on that?|status
en|Find me a flight to Rome.|Um, have you found anything yet?|status
en|Check the weather in Oslo.|Sorry, how much longer?|status
en|Send me the invoice.|Hello? Are you done?|status
de|Ich möchte eine Erstattung.|Die Erstattung bitte abbrechen.|cancel
de|Wo ist mein Paket?|Also, vergessen Sie es, danke.|cancel
de|Wo ist mein Paket?|Lassen Sie es vor der Haustür.|else
de|Buchen Sie ein Zimmer.|Wie weit ist es zum Bahnhof?|else
de|Wo ist mein Paket?|Wie weit sind Sie?|status
de|Buchen Sie ein Zimmer.|Sind Sie schon fertig?|status
es|Quiero un reembolso.|Cancela el reembolso, por favor.|cancel
es|¿Dónde está mi paquete?|Bueno, olvídalo, gracias.|cancel
es|¿Dónde está mi paquete?|Déjalo en la puerta.|else
es|Reserva una mesa.|¿Ya está abierta la terraza?|else
es|Quiero un reembolso.|¿Cómo va el reembolso?|status
es|Reserva una mesa.|¿Cuánto falta?|status
fr|Je veux un remboursement.|Annulez le remboursement, s'il vous plaît.|cancel
fr|Où est mon colis ?|Bon, laissez tomber, merci.|cancel
fr|Où est mon colis ?|Pas la peine de sonner à la porte.|else
fr|Réservez une table.|Vous avez du nouveau sur la carte des vins ?|else
fr|Je veux un remboursement.|Où en est le remboursement ?|status
fr|Réservez une table.|Alors, ça avance ?|status
zh|我要退款。|请取消退款。|cancel
zh|我的包裹在哪里？|那算了吧，谢谢。|cancel
zh|我的包裹在哪里？|我算了一下价格。|else
zh|帮我订房间。|你们的电梯修好了吗？|else
zh|我要退款。|退款怎么样了？|status
zh|帮我订房间。|还要多久啊？|status
"""
# The language, the question, the answer, and its meaning. With "else", it is neither a yes nor a no.
ANSWERS = """
en|Refund ten on the red order?|No problem, go ahead.|else
en|Book the table for tonight?|No worries, that works.|else
en|Refund ten on the red order?|Don't forget the receipt.|else
en|Send the parcel today?|Not a problem.|else
en|Refund ten on the red order?|Wait, which card does it go to?|else
en|Send the parcel today?|Don't wait, send it.|else
en|Refund ten on the red order?|No, go ahead.|else
en|Charge the card on file?|No need to ask, do it.|else
en|Cancel the booking?|Cancel it.|else
en|Send the parcel today?|Leave it with the porter.|else
en|Refund ten on the red order?|No, don't refund it.|no
en|Send the parcel today?|No, please don't send the parcel.|no
en|Refund ten on the red order?|No, don't do that.|no
en|Charge the card on file?|Um, no thank you.|no
en|Cancel the booking?|No, don't cancel it.|no
en|Book the table for tonight?|Actually, forget it.|no
en|Refund ten on the red order?|No, that's far too little.|unclear
en|Book the table for tonight?|Sorry, not tonight.|no
de|Soll ich das Zimmer buchen?|Kein Problem, machen Sie das.|else
de|Soll ich das Paket senden?|Nein, bitte nicht senden.|no
es|¿Reservo la mesa?|No hay problema, adelante.|else
es|¿Envío el paquete?|No, no, gracias.|no
fr|Je réserve la table ?|Pas de problème, allez-y.|else
fr|J'envoie le colis ?|Non, pas maintenant.|no
zh|要预订房间吗？|不错，就这样。|else
zh|要寄包裹吗？|不要寄，谢谢。|no
"""


def cases(table):
    return [line.split("|") for line in table.strip().splitlines()]


@pytest.mark.parametrize(("code", "asked_for", "turn", "meaning"), cases(TURNS))
def test_only_a_whole_turn_cancels_or_asks_for_status(code, asked_for, turn, meaning):
    assert (language_of(code).cues.steering_in(turn, asked_for) or "else") == meaning


@pytest.mark.parametrize(("code", "question", "answer", "meaning"), cases(ANSWERS))
def test_only_a_whole_answer_declines(code, question, answer, meaning):
    verdict = language_of(code).cues.verdict_on(question, answer)
    assert verdict in (("unclear", "other") if meaning == "else" else (meaning,))
