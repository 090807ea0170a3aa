"""PLCopen XML, version 2.01, which CODESYS 3.5 reads with Project > Import PLCopenXML."""

import re
from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pidnn_plc.expfile import SOURCE
from pidnn_plc.runner.datatypes import SCALARS

NAMESPACE, XHTML = "http://www.plcopen.org/xml/tc6_0201", "http://www.w3.org/1999/xhtml"
CODESYS = "http://www.3s-software.com/plcopenxml"
CREATED = "2000-01-01T00:00:00"  # fixed, so that the same export gives the same file
POU_TYPES = {"FUNCTION": "function", "FUNCTION_BLOCK": "functionBlock", "PROGRAM": "program"}
SECTIONS = {
    "VAR": "localVars",
    "VAR_INPUT": "inputVars",
    "VAR_OUTPUT": "outputVars",
    "VAR_IN_OUT": "inOutVars",
    "VAR_EXTERNAL": "externalVars",
}
SECTION = re.compile(r"^(VAR\w*)( CONSTANT| RETAIN)?\n(.*?)^END_VAR\n", re.S | re.M)
COMMENT = r"\(\*((?:(?!\*\)).)*)\*\)"
DECLARATION = re.compile(
    rf"(?:{COMMENT}\s*)?(\w+) : ([^;:]+?)(?: := ([^;]+))?;(?:[ ]*{COMMENT})?", re.S
)
ARRAY = re.compile(r"ARRAY\[(.*)\] OF (\w+)")


def plcopen_file(units: Iterable[str], list_name: str, global_list: str) -> bytes:
    """These sources, and the bridge's variables as a global list that OPC UA may publish."""
    project = Element("project", xmlns=NAMESPACE)
    names = dict.fromkeys(("companyName", "productName"), "pidnn")
    SubElement(project, "fileHeader", names, productVersion="", creationDateTime=CREATED)
    coordinates = _nested(SubElement(project, "contentHeader", name="pidnn"), "coordinateInfo")
    for language in ("fbd", "ld", "sfc"):
        SubElement(_nested(coordinates, language), "scaling", x="1", y="1")
    types = _nested(project, "types")
    data_types, pous, objects = _nested(types, "dataTypes"), _nested(types, "pous"), [list_name]
    for text in units:
        parts = SOURCE.fullmatch(text)
        assert parts, text[:80]
        comment, first_line, kind, rest = parts.groups()
        _, name, *result = first_line.replace(":", " ").split()
        if kind == "TYPE":
            unit = SubElement(data_types, "dataType", name=name)
            _declare(_nested(unit, "baseType", "struct"), rest)
        else:
            unit = SubElement(pous, "pou", name=name, pouType=POU_TYPES[kind])
            _fill_pou(unit, result, rest.removesuffix(f"END_{kind}\n"))
        _document(unit, comment.strip()[2:-2])
        objects.append(name)
    _nested(project, "instances", "configurations")

    further = _nested(project, "addData")
    variables = SubElement(_data(further, "globalvars"), "globalVars", name=list_name)
    _declare(variables, global_list.partition("VAR_GLOBAL")[2])
    for variable in variables:
        attributes = _nested(_data(_nested(variable, "addData"), "attributes"), "Attributes")
        access = "readwrite" if "_cmd_" in variable.attrib["name"] else "read"
        SubElement(attributes, "Attribute", Name="symbol", Value=access)
    structure = _nested(_data(further, "projectstructure", "discard"), "ProjectStructure")
    folder = SubElement(structure, "Folder", Name="pidnn")
    folder.extend(Element("Object", Name=name) for name in objects)
    ElementTree.indent(project)
    return bytes(ElementTree.tostring(project, "utf-8", xml_declaration=True)) + b"\n"


def _nested(parent: Element, *tags: str) -> Element:
    for tag in tags:
        parent = SubElement(parent, tag)
    return parent


def _data(parent: Element, kind: str, if_unknown: str = "implementation") -> Element:
    return SubElement(parent, "data", name=f"{CODESYS}/{kind}", handleUnknown=if_unknown)


def _document(parent: Element, comment: str) -> None:
    SubElement(_nested(parent, "documentation"), "xhtml", xmlns=XHTML).text = comment.strip()


def _fill_pou(pou: Element, result: list[str], text: str) -> None:
    interface = _nested(pou, "interface")
    for name in result:
        _type(_nested(interface, "returnType"), name)
    for keyword, qualifier, declarations in SECTION.findall(text):
        marks = {qualifier.strip().lower(): "true"} if qualifier else {}
        _declare(SubElement(interface, SECTIONS[keyword], marks), declarations)
    body = text.rpartition("END_VAR\n")[2]
    SubElement(_nested(pou, "body", "ST"), "xhtml", xmlns=XHTML).text = body


def _declare(parent: Element, declarations: str) -> None:
    for above, name, kind, initial, beside in DECLARATION.findall(declarations):
        variable = SubElement(parent, "variable", name=name)
        _type(_nested(variable, "type"), kind)
        if initial:
            SubElement(_nested(variable, "initialValue"), "simpleValue", value=initial)
        if words := f"{above} {beside}".split():
            _document(variable, " ".join(words))


def _type(parent: Element, name: str) -> None:
    if found := ARRAY.fullmatch(name):
        array = _nested(parent, "array")
        for lower, upper in re.findall(r"(-?\d+)\.\.(-?\d+)", found[1]):
            SubElement(array, "dimension", lower=lower, upper=upper)
        _type(_nested(array, "baseType"), found[2])
    elif name in SCALARS:
        SubElement(parent, name)
    else:
        SubElement(parent, "derived", name=name)
