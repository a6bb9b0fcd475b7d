"""The options and their help."""

import re
from argparse import (
    REMAINDER,
    Action,
    ArgumentError,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import voxlane
from voxlane._choices import MODES, TRANSFORM_FORMATS

_FILES = """\
Files are NIfTI (.nii, .nii.gz, .hdr and .img), NRRD (.nrrd, .nhdr), MetaImage (.mha, .mhd),
MGH (.mgz, .mgh), OME-Zarr (.zarr) or NumPy (.npy). Axes are in the file's order: i j k,
or 0 1 2 for NumPy. Further axes are a series, whose volumes are resampled alike.
If OUT is a folder, each IN is written there under its own name."""

_RESIZING = "The affine of OUT keeps the anatomy at the same place in the world."

_TRANSFORMS = """\
Transforms pull: they lead from a point x of OUT to the point of IN that it shows.

-t, --inverse   A registration's files, in ANTs' order: the first is applied to x first.
                They may be ITK's and ANTs' (.tfm, .txt, .mat, .h5, fields), FLIRT's matrices,
                FNIRT's fields, FreeSurfer's .lta, AFNI's .1D, and SPM's or NiftyReg's fields.
                IN is interpolated once. For example:
                  voxlane warp t1.nii.gz out.nii.gz --like mni.nii.gz \\
                      -t 1Warp.nii.gz -t 0GenericAffine.mat

--affine        OUT(x) = IN(MATRIX x), on the grid of IN or of --like.
                MATRIX is 4 lines of 4 numbers, with the translation in the last column;
                the last line, 0 0 0 1, may be left out. For a 2D image it may be 3 by 3.
                For NIfTI, x is (x, y, z, 1) in millimetres in the world, RAS+: x grows to
                the right, y to the front and z upwards. For .npy, x is in voxels, along
                axes 0 1 2, from the centre of the first voxel.

--displacement  OUT(x) = IN(x + FIELD(x)), on the grid of FIELD or of --like.
                FIELD has the shape (i, j, k, 3) or (i, j, k, 1, 3). In a NIfTI field, the
                vectors are (x, y, z) in millimetres, RAS+. In a .npy field, they are in
                voxels along the axes of IN, in that order, and its grid is that of IN.
                A field of positions is known by its header, if NiftyReg or SPM wrote it."""

_RUNNING = """\
Run COMMAND with accelerate() in force in every Python process that it starts. A library's
routes open when the program imports it. All that follows COMMAND belongs to COMMAND, and
the exit status is its own."""


_DTYPES = (
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")),
    "float32",
    "float64",
)


class _Once(Action):
    """Stores a value, which a later one may repeat but not replace."""

    given = False

    def __call__(self, _: ArgumentParser, args: Namespace, value: Any, __: Any = None) -> None:
        if self.given and self.dest in ("affine", "displacement"):
            raise ArgumentError(self, "given twice; a chain of transforms takes -t")
        if self.given and str(value) != str(getattr(args, self.dest)):  # As text, NaN is itself.
            raise ArgumentError(self, "given twice, with different values")
        self.given = True
        setattr(args, self.dest, value)


class _Link(Action):
    """Adds a file to the chain, with the option that it came by."""

    def __call__(self, _: ArgumentParser, args: Namespace, path: Any, option: Any = None) -> None:
        if ants := re.fullmatch(r"\[.*, *([01]) *\]", str(path)):
            ours = "--inverse" if ants[1] == "1" else "-t"
            raise ArgumentError(self, f"{path} is how ANTs says it; give {ours} FILE")
        args.chain = [*args.chain, (option, path)]


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, _Once)
        # Left to itself, argparse takes -1e3 and -inf for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see {self.prog} --help\n")


def _positive(kind: Callable[[str], float], name: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if re.search(r"\.[a-z]{3}|/", text, re.IGNORECASE):
            raise ArgumentTypeError(f"{text!r} is not a {name}; give IN and OUT before this option")
        try:
            value = kind(text)
        except ValueError:
            value = 0
        if not 1e-9 <= value <= 1e9:
            raise ArgumentTypeError(
                f"{text!r} is not a positive {name} within a factor of 1e9 of 1"
            )
        return value

    return convert


def _mode(text: str) -> str:
    names = text.split(",")
    for name in names:
        if name not in MODES:
            raise ArgumentTypeError(f"invalid choice: {name!r} (choose from {', '.join(MODES)})")
    if len({*names, "nearest"}) > 2:
        raise ArgumentTypeError(f"{text!r} mixes too many; only nearest goes with another mode")
    return text


def _add_shared_options(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="IN")
    parser.add_argument("output", metavar="OUT")  # As text, which keeps a folder's last slash.
    parser.add_argument(
        "--mode",
        type=_mode,
        default="linear",
        help=f"{', '.join(MODES)}; linear by default. label and nearest keep labels exactly."
        " A resize takes one for each axis too, as in label,label,nearest",
    )
    parser.add_argument(
        "--padding",
        choices=["constant", "zeros", "border", "reflection", "wrap"],
        help="blend with this outside IN; by default its edges are clamped, and the rest filled",
    )
    parser.add_argument(
        "--fill",
        type=float,
        metavar="VALUE",
        help="the constant, after slope and intercept; 0 by default, or the nearest value IN holds",
    )
    parser.add_argument(
        "--dtype",
        choices=_DTYPES,
        metavar="TYPE",
        help="the type of OUT, such as uint8, int16 or float32; that of IN by default",
    )
    parser.add_argument(
        "--series",
        choices=["first", "last"],
        help="where a .npy file has its channels or time points; needed with over 3 axes",
    )
    parser.add_argument(
        "--preview",
        type=Path,
        metavar="FILE.png",
        help="draw three slices before and after, with the outline of --like",
    )
    parser.add_argument("--force", action="store_true", help="replace files that exist")


def _add_resize_options(parser: ArgumentParser) -> None:
    number = _positive(float, "number")
    grid = parser.add_mutually_exclusive_group(required=True)
    grid.add_argument(
        "--size",
        type=_positive(int, "whole number"),
        nargs="+",
        metavar="N",
        help="voxels, for all axes or for each, over the same field of view",
    )
    grid.add_argument(
        "--scale",
        type=number,
        nargs="+",
        metavar="FACTOR",
        help="new voxels per old one, for all axes or for each; sizes are rounded down",
    )
    grid.add_argument(
        "--spacing",
        type=number,
        nargs="+",
        metavar="MM",
        help="a voxel's size in millimetres, for all axes or for each; sizes are rounded down",
    )
    grid.add_argument(
        "--like",
        type=Path,
        metavar="REF",
        help="the grid of this file, through both affines; takes --padding and --fill",
    )
    parser.add_argument(
        "--cover", action="store_true", help="round sizes up, so that no voxel is cut off"
    )
    parser.set_defaults(chain=[], affine=None, displacement=None, vectors=None, format=None)
    parser.add_argument("--antialias", action="store_true", help="smooth the axes that shrink")
    _add_shared_options(parser)


def _add_warp_options(parser: ArgumentParser) -> None:
    parser.set_defaults(chain=[], antialias=False)
    parser.add_argument("--like", type=Path, metavar="REF", help="gives OUT its grid")
    link: dict[str, Any] = {"action": _Link, "type": Path, "dest": "chain"}
    parser.add_argument("-t", "--transform", metavar="FILE", help="see above", **link)
    parser.add_argument("--inverse", metavar="FILE", help="the inverse of a matrix", **link)
    parser.add_argument(
        "--via",
        metavar="IMAGE",
        help="the image between a transform of FSL's and another program's, in that place",
        **link,
    )
    parser.add_argument(
        "--format",
        choices=TRANSFORM_FORMATS,
        metavar="NAME",
        help=f"whose the files are that do not say: {', '.join(TRANSFORM_FORMATS)}",
    )
    transform = parser.add_mutually_exclusive_group()
    transform.add_argument("--affine", type=Path, metavar="MATRIX.txt", help="see above")
    transform.add_argument("--displacement", type=Path, metavar="FIELD", help="see above")
    parser.add_argument(
        "--vectors",
        choices=["ras", "lps", "voxels"],
        help="FIELD holds millimetres in RAS+, millimetres in LPS+ (ITK, ANTs), or its own voxels",
    )
    _add_shared_options(parser)


def _warp_conflict(args: Namespace) -> str | None:
    alone = args.affine or args.displacement
    if not (alone or args.chain or args.like):
        return "one of -t, --inverse, --affine, --displacement and --like is required"
    if alone and args.chain:
        return "--affine and --displacement stand alone; in a chain, use -t with --format ras"
    if args.format and not args.chain:
        return "--format goes with -t or --inverse"
    if args.vectors and not args.displacement:
        return "--vectors goes with --displacement" + (", and --format with -t" * bool(args.chain))
    return None


def _conflict(args: Namespace) -> str | None:
    if args.fill is not None and args.padding not in (None, "constant"):
        return f"--fill goes with --padding constant, not {args.padding}"
    if args.preview and args.preview.suffix.lower() != ".png":
        return f"--preview is {args.preview}, expected a name that ends in .png"
    if "," in args.mode and (args.command == "warp" or args.like):
        return "a --mode for each axis goes with --size, --scale or --spacing"
    if args.command == "warp":
        return _warp_conflict(args)
    if args.cover and not (args.scale or args.spacing):
        return "--cover goes with --scale or --spacing"
    if args.antialias and not {"linear", "cubic"} & {*args.mode.split(",")}:
        return "--antialias goes with --mode linear or cubic"
    if not args.like and (args.padding or args.fill is not None):
        return "--padding and --fill go with --like"
    return None


def parse(argv: Sequence[str] | None) -> Namespace:
    """Return the options, or exit with a message."""
    parser = _Parser(prog="voxlane", description="Resample volumes, or speed up a program.")
    parser.add_argument("--version", action="version", version=voxlane.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, choices: str, summary: str, details: str) -> ArgumentParser:
        return commands.add_parser(
            name,
            usage=f"%(prog)s IN... OUT ({choices}) [options]",
            help=summary,
            description=f"{summary.capitalize()}.\n\n{details}",
            epilog=_FILES,
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,  # Or each new option could break a script.
        )

    grids = "--size N | --scale FACTOR | --spacing MM | --like REF"
    _add_resize_options(add_command("resize", grids, "put a volume on another grid", _RESIZING))
    transforms = "--like REF -t FILE... | --affine MATRIX.txt | --displacement FIELD"
    _add_warp_options(add_command("warp", transforms, "move a volume", _TRANSFORMS))
    run = commands.add_parser(
        "run",
        usage="%(prog)s [--report] COMMAND [ARGUMENTS]",
        help="run a program with SciPy, PyTorch, MONAI and nnU-Net routed to voxlane",
        description=_RUNNING,
        allow_abbrev=False,
    )
    run.add_argument(
        "--report", action="store_true", help="at the end, print what was routed and what was not"
    )
    run.add_argument("program", nargs=REMAINDER, metavar="COMMAND", help="such as: python train.py")
    commands.add_parser("info", help="print the version, instruction set, threads and CUDA state")

    args = parser.parse_args(argv)
    if args.command == "run":
        args.program = args.program[args.program[:1] == ["--"] :]
        if not any(args.program[:1]):
            run.error("COMMAND is missing")
    elif args.command != "info" and (conflict := _conflict(args)):
        commands.choices[args.command].error(conflict)
    return args
