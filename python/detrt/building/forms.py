"""The forms that an engine's inputs and outputs can take, besides the model's own."""

from dataclasses import dataclass
from functools import partial

from detrt.conventions import Conventions, Frames
from detrt.errors import InputError
from detrt.graph.compile import Pass
from detrt.graph.passes.processing.forms import add_processing, take_frames
from detrt.options import BuildOptions, SwapOptions


@dataclass(frozen=True)
class Form:
    """In each, the graph scales the pixels and decodes the boxes, so the model's conventions must be known."""

    name: str
    """This is what messages call it."""
    edit: Pass
    frames: Frames | None = None

    def is_needed_by(self, conventions: Conventions) -> bool:
        """A file that takes frames already cannot be given another form."""
        if conventions.in_graph and (self is END_TO_END or (self.frames and self.frames == conventions.frames)):
            return False
        if conventions.in_graph:
            raise InputError(
                f"{self.name} cannot be used: the file takes {conventions.frames}. Start from the original"
            )
        return True


END_TO_END = Form("--end-to-end", add_processing)


def chosen_frames(options: BuildOptions | SwapOptions) -> Form | None:
    if options.frames is None:
        if options.bgr:
            raise InputError("--bgr is for --frames. For a model that itself takes BGR, use --channels bgr")
        return None
    frames = Frames(options.frames, "bgr" if options.bgr else "rgb")
    return Form("--frames", partial(take_frames, frames=frames), frames)
