"""Verdicts as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from hostrt.testing.suite import Verdict

# XML 1.0 cannot hold these even as character references.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(suite_name: str, verdicts: Sequence[Verdict]) -> bytes:
    """One test case for each verdict."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=_legal(suite_name),
        tests=str(len(verdicts)),
        failures=str(sum(not verdict.ok for verdict in verdicts)),
        errors="0",
        skipped=str(sum(verdict.outcome == "skip" for verdict in verdicts)),
        time=f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    )
    for verdict in verdicts:
        case = ElementTree.SubElement(
            suite, "testcase", classname="hostrt.check", name=_legal(verdict.subject), time=f"{verdict.seconds:.3f}"
        )
        if not verdict.ok:
            failures = verdict.failures or ["no check runs this kernel"]
            ElementTree.SubElement(case, "failure", message=_legal(failures[0])).text = _legal("\n".join(failures))
        elif verdict.skipped:
            ElementTree.SubElement(case, "skipped", message=_legal(verdict.skipped))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _legal(text: str) -> str:
    return _ILLEGAL.sub(lambda match: ascii(match[0])[1:-1], text)
