"""`spectralmc doctor`."""

from __future__ import annotations

from attrs import asdict

from spectralmc.cli.output import Report


def doctor() -> Report:
    """List the devices and toolchains, and say how to mend what is missing."""
    from spectralmc.session import survey

    findings = survey()
    width = max(len(finding.subject) for finding in findings)
    lines = [
        f"{'ok' if finding.usable else 'missing':8}{finding.subject:{width}}  {finding.detail}"
        for finding in findings
    ]
    return Report("\n".join(lines), {"findings": [asdict(finding) for finding in findings]})
