"""Plans as YAML that reads well, and that `run` reads back as the same plan."""

import io
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from planray.contracts.plan import Plan
from planray.contracts.values import jsonable


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        # Only inside double quotes can a character that a terminal would obey be written as an escape.
        printable = text.replace("\n", "").replace("\t", "").isprintable()
        style = '"' if not printable else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def number(self, number: Decimal) -> Any:
        digits = f"{number:f}"
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in digits else 'int'}", digits)

    def other(self, value: Any) -> Any:
        return self.represent_data(jsonable(value))


_Representer.add_representer(str, _Representer.text)
_Representer.add_representer(Decimal, _Representer.number)
_Representer.add_representer(bytes, _Representer.other)
_Representer.add_representer(None, _Representer.other)


def as_yaml(data: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(data, text)
    return text.getvalue().removesuffix("\n...\n").removesuffix("\n")


def plan_text(plan: Plan) -> str:
    return as_yaml(plan.model_dump(exclude_unset=True, warnings=False))
