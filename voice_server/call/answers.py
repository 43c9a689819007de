"""Plans a turn that comes while a task's question is open."""

import asyncio
from dataclasses import replace

from voice_server.call.plans import Plan
from voice_server.call.steering import plan_cancelling
from voice_server.conversation.active_agent import ActiveAgent
from voice_server.details.amounts import numbers_in
from voice_server.floor.questions import Question
from voice_server.tasks.task import Task
from voice_server.tools.context import Prompt
from voice_server.understanding import queries
from voice_server.understanding.meanings import Answer, Reply, Verdict
from voice_server.understanding.queries import Parameter


def plan_consent(
    answer: Answer, question: Question, asker: Task, active: ActiveAgent, *, heard_out: bool
) -> Plan | None:
    """Plan an answer to a question for consent. Return None if the turn is about something else."""
    task = [asker]
    match answer.verdict if question.asked else "other":
        case "yes" if heard_out:
            return Plan("approve", active.phrase("approved"), task, rest=answer.rest)
        case "yes":
            return Plan("ask again", active.phrase("not_heard_out"), task)
        case "unclear":
            return Plan("ask again", active.phrase("unclear"), task)
        case "no":
            return Plan("decline", active.phrase("declined"), task)
        case "change":
            return Plan("correct", active.phrase("noted"), task)
    return None


async def plan_reply(
    text: str, question: Question, prompt: Prompt | None, asker: Task, active: ActiveAgent
) -> Plan | None:
    """Plan a reply to a helper's `prompt`, or to `ctx.ask`. Return None for a turn about something else.

    The question is put again once that has been answered, unless the caller has left it for good.
    """
    if not question.asked:
        return None
    # A detail's read-back is its acknowledgement.
    answer = Plan("answer", "" if prompt else active.phrase("noted"), [asker])
    if prompt and prompt.secret and await _may_hold_secret(text, prompt):
        return answer
    if prompt and prompt.yes_or_no:
        answer = replace(answer, verdict=(await active.meanings.of_answer(text, prompt.yes_or_no)).verdict)
    match await _reply_in(text, question, prompt, answer.verdict, active):
        case "leave":
            return plan_cancelling([asker], active.language.spoken)
        case "switch":
            return replace(plan_cancelling([asker], active.language.spoken), words="", rest=text)
        case "aside":
            return None
        case "wait":
            return Plan("ask again", active.phrase("approved"), [asker])
        case "repeat":
            return Plan("ask again", "", [asker])
        case "unable" if prompt:
            return replace(answer, answer="")
    if prompt and prompt.for_name and active.reader:
        reading = await active.reader.read(queries.value(text, "ask", Parameter("name"), asked=question.text))
        if len(spans := reading.spans) == 1:
            return replace(answer, answer=text[spans[0].start : spans[0].end])
    return answer


async def _may_hold_secret(text: str, prompt: Prompt) -> bool:
    return bool(
        numbers_in(text) or (prompt.holds_detail and await asyncio.to_thread(prompt.holds_detail, text))
    )


async def _reply_in(
    text: str, question: Question, prompt: Prompt | None, verdict: Verdict | None, active: ActiveAgent
) -> Reply:
    """Return what kind of reply a turn is, given its `verdict` if the question was for a yes or a no."""
    if verdict in ("yes", "change") or (verdict and active.language.heard.cues.answer_in(text)):
        return "answer"
    reply = await active.meanings.of_reply(text, question.text)
    # "Leave it" gives up a detail that is being read back, but answers any other yes-or-no question.
    if not verdict or reply == "switch" or (reply == "leave" and prompt and prompt.holds_detail):
        return reply
    if verdict == "other":
        return "aside"
    return reply if verdict == "unclear" and reply in ("wait", "repeat") else "answer"
