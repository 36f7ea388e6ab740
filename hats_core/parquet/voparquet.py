"""What columns and positions mean, and how VOParquet says so: as a VOTable in the Parquet footer."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

import pyarrow as pa

from hats_core.positions import POSITION_UCDS
from hats_core.roles import NOT_IN_ICRS, OF_OTHER_POSITIONS, find_all, find_role, has_mark, with_mark

VERSION_KEY = b"IVOA.VOTable-Parquet.version"
CONTENT_KEY = b"IVOA.VOTable-Parquet.content"
VOTABLE_ATTRIBUTES = {"version": "1.4", "xmlns": "http://www.ivoa.net/xml/VOTable/v1.3"}
MEANING_KEYS = ("unit", "description", "ucd")
#: A query's result may also have the VO's name for what a column holds, such as `point`.
RESULT_KEYS = (*MEANING_KEYS, "xtype")

# By Arrow's name of a type, the narrowest VOTable type that holds it.
_DATATYPES = {
    "bool": "boolean",
    "uint8": "unsignedByte",
    **dict.fromkeys(["int8", "int16"], "short"),
    **dict.fromkeys(["uint16", "int32"], "int"),
    **dict.fromkeys(["uint32", "int64", "uint64"], "long"),
    **dict.fromkeys(["halffloat", "float"], "float"),
    "double": "double",
}
#: The ID of the `COOSYS` of an export, and the keyword for a frame that FITS has none for.
COOSYS_ID, FRAME_KEYWORD = "hats_coosys", "HATSFRAM"
_SYSTEMS = {
    "equatorial": {"system": "ICRS"},
    "galactic": {"system": "galactic"},
    "ecliptic": {"system": "ecl_FK5", "equinox": "J2000"},
}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def field_meaning(field: pa.Field, keys: tuple[str, ...] = MEANING_KEYS) -> dict[str, str]:
    """Those of `unit`, `description` and `ucd`, or of other keys, that a field has."""
    metadata = field.metadata or {}
    return {key: metadata[key.encode()].decode(errors="replace") for key in keys if key.encode() in metadata}


@dataclass(frozen=True)
class Astrometry:
    """What a file must say of its positions, for another program to place them."""

    columns: tuple[str, str]
    frame: str = "equatorial"
    year: float | None = None  #: the Julian epoch of all the positions
    epoch_column: str | None = None  #: or the column that has each row's
    motion_columns: tuple[str, str] | None = None

    def follows_from(self, schema: pa.Schema) -> bool:
        """Whether a reader of these columns would assume this frame, epoch and motions without being told."""
        own = self.epoch_column, *(self.motion_columns or (None, None))
        found = (find_role(schema, role) for role in ("epoch", "pmra", "pmdec"))
        has_plain_roles = all(
            names == [name] if name in schema.names else len(names) != 1
            for name, names in zip(own, found, strict=True)
        )
        return has_plain_roles and self.frame == "equatorial" and self.year is None

    def label(self, schema: pa.Schema) -> pa.Schema:
        """The schema with the positions' unit, and UCDs that mark them as the only main ones.

        An epoch or a motion that is not theirs, such as a partner's in a match, is described as that.
        """
        ucds = {
            name: f"{ucd};meta.main"
            for name, ucd in zip(self.columns, POSITION_UCDS[self.frame], strict=True)
        }
        roles: dict[str | None, str] = {self.epoch_column: "meta.ref;time.epoch"}
        if self.motion_columns:
            roles.update(
                zip(self.motion_columns, (f"pos.pm;{ucd}" for ucd in POSITION_UCDS[self.frame]), strict=True)
            )
        fields, others = [], self._find_others(schema)
        for field in schema:
            if field.name in roles:
                field = with_mark(field, None)
            elif field.name in others and not has_mark(field, NOT_IN_ICRS):
                field = with_mark(field, OF_OTHER_POSITIONS)
            meaning = field_meaning(field)
            if field.name in ucds:
                meaning |= {"unit": "deg", "ucd": ucds[field.name]}
            elif meaning.get("ucd", "").lower().startswith("pos"):
                meaning["ucd"] = re.sub(r"(?i);\s*meta\.main|_main$", "", meaning["ucd"])
            elif field.name in roles:
                meaning.setdefault("ucd", roles[field.name])
            added = {key.encode(): text.encode() for key, text in meaning.items()}
            fields.append(field.with_metadata((field.metadata or {}) | added) if added else field)
        return pa.schema(fields)

    def _find_others(self, schema: pa.Schema) -> set[str]:
        """The columns that could be taken for the positions' epoch or motions, rightly or not."""
        has_motions = self.frame == "equatorial" and all(find_all(schema, role) for role in ("pmra", "pmdec"))
        roles = ("epoch", "pmra", "pmdec") if has_motions else ("epoch",)
        return {name for role in roles for name in find_all(schema, role)}

    @property
    def keywords(self) -> dict[str, str | float]:
        """The frame and the epoch, as a FITS header has them."""
        frame = {"RADESYS": "ICRS"} if self.frame == "equatorial" else {FRAME_KEYWORD: self.frame}
        return {**frame, **({} if self.year is None else {"JEPOCH": self.year})}

    def add_coosys(self, resource: ElementTree.Element) -> None:
        """Put a `COOSYS` before the table of a `RESOURCE`, and have the positions' fields refer to it."""
        system = ElementTree.Element("COOSYS", {"ID": COOSYS_ID, **_SYSTEMS[self.frame]})
        if self.year is not None:
            system.set("epoch", f"J{self.year!r}")
        resource.insert([each.tag for each in resource].index("TABLE"), system)
        for field in resource.iter("FIELD"):
            if field.get("name") in (*self.columns, *(self.motion_columns or ())):
                field.set("ref", COOSYS_ID)


def for_storage(schema: pa.Schema, astrometry: Astrometry | None = None) -> pa.Schema:
    """The schema as leaves hold it: with VOParquet metadata if any column has meaning, and no other.

    Metadata from pandas must go, since LSDB fails where it makes `_healpix_29` the index.
    """
    if not any(map(field_meaning, schema)):
        return schema.remove_metadata()
    root = ElementTree.Element("VOTABLE", VOTABLE_ATTRIBUTES)
    resource = ElementTree.SubElement(root, "RESOURCE")
    ElementTree.SubElement(resource, "TABLE").extend(map(votable_field, schema))
    if astrometry:
        astrometry.add_coosys(resource)
    content = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return schema.with_metadata({VERSION_KEY: "1.0", CONTENT_KEY: content})


def as_xml_text(text: str) -> str:
    return _NOT_XML.sub(" ", text)


def votable_field(field: pa.Field) -> ElementTree.Element:
    """The `FIELD` that describes a column."""
    texts = {key: as_xml_text(text) for key, text in {"name": field.name, **field_meaning(field)}.items()}
    description = texts.pop("description", None)
    element = ElementTree.Element("FIELD", texts | _votable_type(field.type))
    if description:
        ElementTree.SubElement(element, "DESCRIPTION").text = description
    return element


def _votable_type(kind: pa.DataType) -> dict[str, str]:
    kind = getattr(kind, "storage_type", kind)
    if str(kind) in _DATATYPES:
        return {"datatype": _DATATYPES[str(kind)]}
    if pa.types.is_nested(kind) and str(getattr(kind, "value_type", "")) in _DATATYPES:
        return {
            "datatype": _DATATYPES[str(kind.value_type)],
            "arraysize": str(getattr(kind, "list_size", "*")),
        }
    return {"datatype": "char", "arraysize": "*"}  # text, and what a VOTable has no type for
