"""The only way from a request to a file: it must be something that was uploaded."""

from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from tokenglass.runtime.base.errors import Refusal
from tokenglass.runtime.base.schema import Schema
from tokenglass.runtime.base.tasks import visitor
from tokenglass.runtime.requests import at_most
from tokenglass.ui.server.gradio_internals import upload_folder


class Upload(Schema):
    """What `gradio_client.handle_file` and the page send once the file is on the server."""

    model_config = ConfigDict(extra="ignore")

    path: Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=1024)]
    place: Annotated[str, Field(max_length=1024)] | None = None  # its path in an uploaded folder; only ever a label

    def file(self) -> Path:
        if visitor.get().is_owner:
            if not (path := Path(self.path).expanduser()).is_file():
                raise Refusal(f"there is no file {path}.", field="file")
            return path
        try:
            path = Path(self.path).resolve()
            if path.is_relative_to(upload_folder().resolve()) and path.is_file():
                return path
        except OSError as error:
            raise Refusal(f"{error.strerror}.", field="file") from None
        raise Refusal("only an upload is read, never a URL or a path. Upload the file again.", field="file")


class OneUpload(Schema):
    file: Upload


class Uploads(Schema):
    files: Annotated[list[Upload], Field(min_length=1, max_length=16)]

    def paths(self) -> list[Path]:
        return [upload.file() for upload in self.files]


class LogUploads(Uploads):
    files: Annotated[list[Upload], Field(min_length=1), at_most("log_files")]
