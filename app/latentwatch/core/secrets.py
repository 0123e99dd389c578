"""Hold a secret setting, which is written in place, or as { env = "NAME" } or { file = "PATH" }."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from latentwatch.core.errors import BadInput


class Secret(BaseModel, frozen=True, hide_input_in_errors=True):
    """Hold a secret, or the place where it is kept.

    That place is read only when the secret is needed, so a scorer can share a config file with the API without having
    its secrets. No field is ever shown, because a secret may have been pasted where a name or a path belongs.
    """

    value: str | None = Field(default=None, repr=False)
    env: str | None = Field(default=None, repr=False)
    file: str | None = Field(default=None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _check_form(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"value": given}
        if not isinstance(given, dict) or len(given) != 1 or given.keys() - {"value", "env", "file"}:
            raise ValueError("give the secret as text, or as a table with either `env` or `file`")
        return given

    def read(self, key: str) -> str:
        """Return the secret. An error names only `key`, which is the setting that holds it."""
        if self.env is not None:
            value, problem = os.environ.get(self.env, ""), "names an environment variable that is unset or empty"
        elif self.file is not None:
            try:
                value, problem = Path(self.file).read_text("utf-8-sig"), "names an empty file"
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", "it is not text")
                raise BadInput(f"{key} names a file that cannot be read: {cause}") from None
        else:
            value, problem = self.value or "", "is empty"
        if not value.strip():
            raise BadInput(f"{key} {problem}")
        return value.strip()


Secrets = Annotated[tuple[Secret, ...], BeforeValidator(lambda one: one if isinstance(one, list | tuple) else [one])]
