"""A run's summary, for the terminal."""

from rich.console import Console
from rich.text import Text

from guardband.replay.summary import Summary
from guardband.report import run_words
from guardband.report.alarms import alarms
from guardband.report.terminal_tables import VERDICT_STYLES, print_plain_table


def print_summary(summary: Summary, console: Console) -> None:
    results = summary.limits.results()
    verdict, headline, grounds = run_words.conclusion(summary, results)
    for alarm in alarms(summary):
        console.print(Text(alarm, VERDICT_STYLES["violated"]))
    console.print(Text(headline, VERDICT_STYLES[verdict]))
    if results and summary.steps:
        print_limits(summary, console)
    else:
        console.print(Text(grounds))
    figures = (f"{value} {caption}" for caption, value in run_words.key_figures(summary))
    console.print(Text(", ".join(figures) + "."))
    for warning in run_words.warnings(summary):
        console.print(Text(warning, "yellow"))


def print_limits(summary: Summary, console: Console) -> None:
    header, rows = run_words.limit_table(summary, summary.limits.results(), narrow=True)
    if rows:
        print_plain_table(header, rows, console)
