"""The how-to's own commands and tables, judged by the emulated room's true temperature."""

import json
import re
import shlex
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from guardband.link.children import Children
from tests.mosquitto import running_mosquitto
from tests.support import guardband, wait_until

PAGE = Path(__file__).parents[2] / "docs" / "day-ahead-prices.md"
# A day and a half of prices by the hour, with a dear evening.
PRICES = np.array([0.1] * 16 + [0.4] * 5 + [0.1] * 15)
TICKS = 96


def stamp(unix_s):
    return datetime.fromtimestamp(unix_s, UTC).isoformat()


def history():
    """Three days of a room under a thermostat, with a row for each change."""
    rng, room, on, said = np.random.default_rng(1), 19.0, None, None
    yield "entity_id,state,last_changed"
    for minute in range(3 * 1440):
        at, target = stamp(1_736_121_600 + 60 * minute), 21 if 360 <= minute % 1440 < 1320 else 17
        if (wanted := room < target + (0.5 if on else -0.5)) != on:
            yield f"switch.heater,{'on' if (on := wanted) else 'off'},{at}"
        if minute % 5 == 0 and (reading := round(room + rng.normal(0, 0.03), 1)) != said:
            yield f"sensor.room,{(said := reading)},{at}"
        room += (10 + 20 * on - room) / 600 + rng.normal(0, 0.003)


def test_a_history_export_becomes_a_room_that_avoids_the_dear_hours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running_mosquitto(tmp_path) as broker, Children() as children:
        text = PAGE.read_text("utf-8").replace("mqtt://localhost", broker.url)
        lines = re.findall(r"^guardband (.*?)(?: &)?$", text, re.M)
        identify, check, bridge, mqtt, run = map(shlex.split, lines)
        Path("history.csv").write_text("\n".join(history()), "utf-8")
        assert guardband(*identify).returncode == 0
        kept = re.sub(
            r"(?m)^\[(cost|setpoint)\]\n(.+\n)+", "", Path("room.toml").read_text("utf-8")
        )
        Path("room.toml").write_text(kept + re.search(r"(?s)```toml(.*?)```", text)[1], "utf-8")

        daemon, checking = children.start(*run, "--duration", 900 * TICKS), children.start(*check)
        prices = [
            {"start": stamp(time.time() + 3600 * h), "value": p} for h, p in enumerate(PRICES)
        ]
        broker.publish("prices/day_ahead", json.dumps(prices), "-r")
        bill = broker.listen("guardband/room/bill")
        children.start(*mqtt, "--daemon", "room")

        def report():
            broker.publish("zigbee2mqtt/room", '{"temperature": 19.3}')
            time.sleep(0.2)
            return checking.process.poll() is not None

        wait_until(report, 60)
        assert checking.wait() == 0
        daemon.wait_for("forecast of price", 60)
        assert json.loads(bill())["total"] == 0
        # In lock-step the day passes at once, so the plant starts only when the prices are in.
        children.start(*bridge, "--emulate", "--fast", "--truth", "truth.jsonl")
        assert daemon.wait(120) == 0, daemon.stderr

    rows = [json.loads(line) for line in Path("truth.jsonl").read_text().split("\n")[:-1]]
    room = np.array([row["y"][0] for row in rows if "tick" in row])
    times, heat = np.array([(row["t"], row["u"][0]) for row in rows]).T
    kwh = heat[:-1] * np.diff(times) / 3600
    dear = kwh[PRICES[((times[:-1] - 900) // 3600).astype(int)] > 0.1].sum()
    print(f"{dear:.2f} of {kwh.sum():.1f} kWh were dear; {room.min():.2f} to {room.max():.2f} °C")
    # Held at 19 °C throughout, it would take 4.5 kWh in those hours.
    assert dear < 2
    assert 18.9 < room.min() < 22 < room.max() < 23.1
