"""Checks as JUnit XML, which CI servers show."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from guardband.hil.checks import Check
from guardband.link.process import printable


def junit_xml(name: str, checks: list[Check], seconds: float, *, strict: bool) -> bytes:
    root, name = Element("testsuites"), printable(name)
    failures = sum(not check.passes(strict=strict) for check in checks)
    counts = {"tests": str(len(checks)), "failures": str(failures), "errors": "0", "skipped": "0"}
    suite = SubElement(root, "testsuite", counts, name=name, time=f"{seconds:.3f}")
    for check in checks:
        case = SubElement(suite, "testcase", classname=f"hil.{name}", name=printable(check.name))
        if not check.passes(strict=strict):
            SubElement(case, "failure", message=printable(check.detail))
        SubElement(case, "system-out").text = printable(check.detail)
    indent(root)
    text: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return text + b"\n"
