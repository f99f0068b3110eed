"""HTML and SVG are built as a tree, so that text can only ever be text."""

from xml.etree.ElementTree import Element

from ptxgen.common.files import printable


def add(parent: Element, tag: str, text: str = "", css: str = "", **attributes: object) -> Element:
    """`css` is the class. An underscore in an attribute's name is a hyphen."""
    named = {name.replace("_", "-"): printable(str(value)) for name, value in attributes.items()}
    child = Element(tag, ({"class": css} if css else {}) | named)
    child.text = printable(text)
    parent.append(child)
    return child
