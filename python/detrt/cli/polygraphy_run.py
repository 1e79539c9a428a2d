"""detrt's options of `polygraphy run`. Polygraphy finds them by an entry point, and loads them for every command."""

import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import click
from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import ComparatorCompareArgs, DataLoaderArgs, ModelArgs, RunnerSelectArgs
from polygraphy.tools.args.base import BaseArgs, BaseRunnerArgs
from polygraphy.tools.script import Script, inline, make_invocable, safe

from detrt.cli import options
from detrt.errors import DetrtError
from detrt.options import ParityOptions

_COMPARISON = "detrt"


@click.command()
@options.samples
@options.model
@options.engine
def _parity_options(**values: object) -> ParityOptions:
    return options.take(ParityOptions, values)


class JobArgs(BaseArgs):
    """detrt: comparing detectors by detrt's rule, on pictures."""

    def add_parser_args_impl(self) -> None:
        add = self.group.add_argument
        add("--detrt-model", metavar="MODEL", help="The original: a checkpoint, a hub id, demo or an ONNX file.")
        add("--detrt-images", metavar="DIR", type=Path, help="A folder of images. The default is generated pictures.")
        add("--detrt-options", default="", help="Options of detrt parity, as in --detrt-options='--scores softmax'.")

    def parse_impl(self, args: Namespace) -> None:
        self._args = args

    def call(self, script: Script, method: str) -> str:
        """Return the script's expression for a method of its one job."""
        args, model = self._args, self.arg_groups[ModelArgs]
        try:
            chosen = _parity_options.main(shlex.split(args.detrt_options), "--detrt-options", standalone_mode=False)
        except (click.ClickException, DetrtError, ValueError) as error:
            G_LOGGER.critical(f"--detrt-options: {error}")
        shapes = {name: tuple(meta.shape) for name, meta in model.input_shapes.items()}
        chosen = replace(chosen, check=replace(chosen.check, images=args.detrt_images), shapes=shapes)
        script.add_import(imports=["PosixPath"], frm="pathlib")
        script.add_import(imports=["CheckOptions", "EngineOptions", "ModelOptions", "ParityOptions"], frm="detrt")
        script.add_import(imports=["PolygraphyJob"], frm="detrt.sources.polygraphy_job")
        job = script.add_loader(make_invocable("PolygraphyJob", model.path, args.detrt_model, chosen), "detrt_job")
        return inline(safe(f"{{job}}.{method}()", job=job))


class ComparisonArgs(BaseArgs):
    """detrt's comparison: making it and its inputs the default where one of detrt's runners takes part."""

    def add_parser_args_impl(self) -> None:
        # Polygraphy has no call that registers a comparison, so it is added to the table and the choices of --compare.
        compare = self.arg_groups[ComparatorCompareArgs]
        compare._comparison_func_map[_COMPARISON] = [self]
        self._compare = next(action for action in compare.group._group_actions if action.dest == "compare")
        self._compare.choices.append(_COMPARISON)

    def parse_impl(self, args: Namespace) -> None:
        compare, loader = self.arg_groups[ComparatorCompareArgs], self.arg_groups[DataLoaderArgs]
        runners = list(self.arg_groups[RunnerSelectArgs].runners.keys())
        has_our_runner = any(runner.startswith("detrt-") for runner in runners)
        if not has_our_runner and _COMPARISON not in compare.compare_funcs:
            return
        if {"detrt-original", "detrt-candidate"} <= set(runners) and not args.detrt_model:
            G_LOGGER.critical("a model cannot be its own original: name the original with --detrt-model")
        if args.compare is self._compare.default:
            compare.compare_funcs = [_COMPARISON]
        if not loader.is_using_random_data():
            G_LOGGER.critical("detrt's runners and comparison make their own inputs: give --detrt-images DIR")
        loader.add_to_script_impl = lambda script, *_: self.arg_groups[JobArgs].call(script, "load_data")

    def add_to_script_impl(self, script: Script) -> str:
        return self.arg_groups[JobArgs].call(script, "comparison")


class OriginalRunnerArgs(BaseRunnerArgs):
    """detrt's original: running a checkpoint in PyTorch, or an ONNX file without rounding."""

    def get_name_opt_impl(self) -> tuple[str, str]:
        return "the original that --detrt-model names", "detrt-original"

    def add_to_script_impl(self, script: Script) -> None:
        script.add_runner(self.arg_groups[JobArgs].call(script, "original_runner"))


class CandidateRunnerArgs(BaseRunnerArgs):
    """detrt's candidate: running an ONNX file on the CPU with FP16's rounding, or an engine as detrt runs it."""

    def get_name_opt_impl(self) -> tuple[str, str]:
        return "detrt's runner for an ONNX file or an engine", "detrt-candidate"

    def add_to_script_impl(self, script: Script) -> None:
        script.add_runner(self.arg_groups[JobArgs].call(script, "candidate_runner"))


def argument_groups() -> list[BaseArgs]:
    return [JobArgs(), ComparisonArgs(), OriginalRunnerArgs(), CandidateRunnerArgs()]
