import json
from types import SimpleNamespace

from guardband.control.decision import Event, EventKind
from guardband.daemon.journal import Journal
from guardband.link.telemetry import Publisher
from guardband.runlog.records import Step


def test_a_new_viewer_alone_is_told_the_first_and_last_events_and_the_last_step():
    sent = []
    publisher = Publisher(SimpleNamespace(send_to=lambda *message: sent.append(message)))
    journal = Journal(None, publisher, lambda _: None)
    for tick in range(100):
        journal.stepped(Step(tick, tick, [0.0]), (Event(EventKind.JUMP, f"jump {tick}"),))
    journal.recap({b"new"})
    *events, step = (json.loads(data) for peer, data in sent if peer == b"new")
    assert [event["text"] for event in events] == [
        f"jump {n}" for n in range(100) if not 40 <= n < 60
    ]
    assert (step["tick"], len(sent)) == (99, 81)
