"""XML and YAML to frozen values. Version differences end here."""

from lxml.etree import _Element

Element = _Element
