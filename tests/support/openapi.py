"""Holds values against the service's OpenAPI document."""

import json
from functools import cache

from jsonschema import Draft202012Validator

from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.web.service import Service


@cache
def _schemas():
    app = create_app(Service(Settings(), None, lambda: None, lambda: False))
    return app.openapi()["components"]["schemas"]


def faults(owner, field, value, further_keys=False):
    """Without `further_keys`, a key that the document does not describe is a fault too."""
    closing = {} if further_keys else {"additionalProperties": False}
    schemas = {name: schema | closing for name, schema in _schemas().items()}
    schema = schemas[owner]["properties"][field] | {"components": {"schemas": schemas}}
    errors = Draft202012Validator(schema).iter_errors(json.loads(json.dumps(value)))
    return [f"{one.json_path}: {one.message}" for error in errors for one in error.context]


def report_faults(report, further_keys=False):
    return faults("RunReply", "report", report, further_keys)
