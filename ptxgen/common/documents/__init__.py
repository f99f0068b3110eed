"""YAML and JSON files that people write: read against a JSON Schema, with every mistake placed on its line."""

from ptxgen.common.documents.document import Document, DocumentError, Mistake, read_document

__all__ = ["Document", "DocumentError", "Mistake", "read_document"]
