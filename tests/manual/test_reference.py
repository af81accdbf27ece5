"""The manual agrees with the code, and with itself."""

import re

from servers import ROOT

from . import reference


def test_what_is_generated_is_up_to_date():
    stale = [path.name for path, text in reference.files().items() if path.read_text() != text]
    assert not stale, "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for link in re.findall(r"(?:\]\(|src=\"|srcset=\")(?!https?:)([^)\"\s]+)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken
