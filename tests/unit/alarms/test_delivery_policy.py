"""The delivery policy as a table. It is given the time, and needs no Redis."""

import math

import pytest

from latentwatch.alarms.delivery import (
    OutboxView,
    Reason,
    ReceiverState,
    Subscription,
    begin_attempt,
    decide,
    end_attempt,
)
from latentwatch.alarms.events import Event
from latentwatch.alarms.silences import Silences
from latentwatch.core.results import Silence


def event(code):
    """ "+a" starts the incident a, and "-a" ends it. "p" is a problem, and "w" one that is a warning.

    An incident names the column that has its id, but "m" names the columns a and b, and "n" names none.
    """
    id, state = code[1], "open" if code[0] == "+" else "resolved"
    document = {"id": id, "state": state, "opened_at": 0, "resolved_at": 0, "severity": "warning" if id == "w" else ""}
    document["features"] = [{"name": name, "change": "up"} for name in {"m": "ab", "n": ""}.get(id, id)]
    return Event.about("problem" if id in "pw" else "drift", "churn", document)


def play(script, **wanted):
    """Run the steps: an event, "quiet" (a silence of 100 s), a time, or an attempt that is "ok", "fails" or "hangs".

    "~a" silences the column a for 100 s, and "loud" ends all silences.

    Return the ids of the messages that were attempted, and the reason and the wait of the last decision.
    """
    state, events, opened, silences, now, sent = ReceiverState(epoch="1"), {}, {}, Silences(), 0, []
    for step in [*script.split(), "look"]:
        if step[0] in "+-":
            events[len(events) + 1] = new = event(step)
            opened = opened | {new.id: new} if new.is_start else {id: one for id, one in opened.items() if id != new.id}
        elif step == "quiet" or step[0] == "~":
            silences = silences.begun(Silence(now + 100), step.partition("~")[2], (), now)
        elif step == "loud":
            silences = silences.ended((), now)
        elif step.isdigit():
            now = int(step)
        else:
            unread = {number: one for number, one in events.items() if number > state.cursor}
            outbox = OutboxView(epoch="1", count=len(events), events=unread, open=[*opened.values()], silences=silences)
            state, decision = decide(state, outbox, state, Subscription(**wanted), now)
            if decision.event and step != "look":
                sent.append(decision.message_id)
                state = begin_attempt(state, decision, "claim", 25, now)
                if step != "hangs":
                    outcome = "delivered" if step == "ok" else "failed"
                    state = end_attempt(state, decision.event, state.attempts, outcome, 8, now)
    return " ".join(sent), decision.reason, decision.wait


@pytest.mark.parametrize(
    ("script", "sent", "reason", "wait"),
    [
        ("", "", Reason.UP_TO_DATE, math.inf),
        ("+a", "", Reason.STARTED, 0),
        ("+a ok -a", "a-started", Reason.RESOLVED, 0),
        (
            "+a +p +b -p -a ok ok ok ok ok",
            "a-started p-started b-started p-resolved a-resolved",
            "up_to_date",
            math.inf,
        ),
        ("+a hangs 5 ok", "a-started", Reason.IN_FLIGHT, 20),
        ("+a hangs 25 ok", "a-started a-started", Reason.UP_TO_DATE, math.inf),
        ("+a +b fails 3 ok", "a-started", Reason.RETRY_LATER, 5),
        ("+a -a fails 8 ok ok", "a-started a-started a-resolved", Reason.UP_TO_DATE, math.inf),
        ("quiet +a +p 30 ok", "", Reason.SILENCED, 70),
        ("+a ok quiet +p -a ok ok", "a-started a-resolved", Reason.SILENCED, 100),
        ("quiet +a +p -a ok 100 ok ok", "p-started", Reason.UP_TO_DATE, math.inf),
        ("+a +p ok ok quiet 100 ok ok ok", "a-started p-started a-reminder-1 p-reminder-1", "up_to_date", math.inf),
        ("+a fails quiet -a ok", "a-started a-resolved", Reason.UP_TO_DATE, math.inf),
        ("~a +a +b +p +n ok ok ok ok", "b-started p-started n-started", Reason.SILENCED, 100),
        ("~a +m ok", "m-started", Reason.UP_TO_DATE, math.inf),
        ("~a 30 ~b +m +b ok", "", Reason.SILENCED, 70),
        ("~a 30 ~b +m +b 100 ok ok", "m-started", Reason.SILENCED, 30),
        ("~a +a -a ok 100 ok", "", Reason.UP_TO_DATE, math.inf),
        ("+a ok ~a -a ok", "a-started a-resolved", Reason.UP_TO_DATE, math.inf),
        ("+a +b ok ok ~a 100 ok ok", "a-started b-started a-reminder-1", Reason.UP_TO_DATE, math.inf),
        ("+m ok ~a 200 ~b 400 ok", "m-started", Reason.UP_TO_DATE, math.inf),
        ("quiet 50 ~a +a +b 100 ok ok", "b-started", Reason.SILENCED, 50),
        ("quiet ~a +a +b 5 loud ok ok ok", "a-started b-started", Reason.UP_TO_DATE, math.inf),
    ],
)
def test_the_policy_names_its_reason(script, sent, reason, wait):
    assert play(script) == (sent, reason, wait)


def test_each_open_thing_has_its_own_reminders():
    sent = "a-started p-started a-reminder-1 p-reminder-1 a-resolved p-reminder-2"
    assert play("+a ok 20 +p ok 60 ok ok 80 ok -a ok 140 ok 150", remind_every=60) == (sent, Reason.UP_TO_DATE, 50)


def test_a_silenced_column_does_not_stop_the_reminders_of_another():
    assert play("+a +b ok ok ~a 60 ok ok", remind_every=60) == ("a-started b-started b-reminder-1", "silenced", 40)


def test_a_receiver_that_wakes_people_gets_no_warning():
    assert play("+w +p -w ok ok ok", warnings=False)[0] == "p-started"
