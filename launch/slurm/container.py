"""Work out what a job's container must mount, and the `srun` arguments that start a command in it.

A job opens paths as the user typed them, and those often lead through symbolic links, such as `/scratch`. A path is
therefore mounted under every name that the container can meet while it follows the links.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from polyhead.data_pipeline.config import GENERATED, NAMED, Data, Entry
from polyhead.data_pipeline.errors import InputError
from polyhead.data_pipeline.inputs import remote
from polyhead.data_pipeline.inputs.locate import locate
from polyhead.data_pipeline.loading.dataset import local_folder
from polyhead.data_pipeline.text.languages import Languages
from polyhead.launch.multirun.sweep import SweepRun, by_data
from polyhead.train.config import Config, SlurmConfig

_MOST_NAMES = 64  # for one path; only links that lead in a circle give more


@dataclass(frozen=True)
class Mounts:
    """Holds the paths that the runs of a submission open."""

    written: Sequence[Path] = ()  # folders that may not exist yet, although a container can mount only what does
    read: Sequence[Path] = ()

    @classmethod
    def of(cls, members: Sequence[SweepRun], folder: Path) -> "Mounts":
        """Return the mounts for these runs, whose scripts and logs go into `folder`."""
        written, read = [folder], [Path.cwd()]
        for member in members:
            written.append(member.config.run.path)
            read += _models_and_logins(member.config)
            for override in member.overrides:
                if override.lstrip("+").startswith("hydra.searchpath="):
                    names = re.findall(r"[^\[\],'\"]+", override.partition("=")[2])
                    read += [local_folder(name.strip()) for name in names if name.strip()]
        for sharing in by_data(members).values():
            data = sharing[0].config.data
            if not remote.is_url(data.dir):
                written.append(local_folder(data.dir))
            is_fetched = data.not_downloaded() or _urls(data)
            (written if is_fetched else read).append(data.cache)
            for split in data.splits:
                read += (path for entry in data.corpora(split) for path in _corpus_folders(entry, data.cache))
        return cls(written, [path for path in read if path.exists()])

    def to_create(self) -> list[str]:
        """Return the folders that must exist on each node before its container starts."""
        return [str(path) for path in _outermost(path.resolve() for path in self.written)]

    def binds(self) -> list[str]:
        """Return the mounts as `OUTSIDE:INSIDE`, with those of real folders before those of links' names."""
        sources = {name: path.resolve() for path in dict.fromkeys([*self.written, *self.read]) for name in _names(path)}
        needed = sorted(_outermost(sources), key=lambda name: sources[name] != name)
        for path in (*needed, *map(sources.__getitem__, needed)):
            if re.search("[,:]", str(path)):
                raise InputError(f"a container cannot mount {path}, because its path holds a comma or a colon.")
            if path == path.parent:
                raise InputError("a container cannot mount /. Work in another folder, and keep the data in one.")
        return [f"{sources[name]}:{name}" for name in needed]


def srun_arguments(slurm: SlurmConfig, mounts: Mounts) -> list[str]:
    """Return the arguments of `srun` that run the command after them in the container."""
    chosen = {mount.split(":")[:2][-1] for mount in slurm.mounts}
    binds = ",".join([*(bind for bind in mounts.binds() if bind.partition(":")[2] not in chosen), *slurm.mounts])
    image = str(slurm.container)
    home = ["env", f"HOME={Path.home()}"]  # a runtime may set another, and `~` must mean what it means here
    if slurm.container_runtime == "pyxis":
        return [f"--container-image={image}", f"--container-mounts={binds}", f"--container-workdir={Path.cwd()}", *home]
    return ["apptainer", "exec", *["--nv"] * bool(slurm.gpus_per_node), "--bind", binds, image, *home]


def _models_and_logins(config: Config) -> Iterator[Path]:
    """Yield a run's other models, its monolingual text, and the settings of the services that it uses."""
    named = [config.train.init_from, getattr(config.data, "vocabulary", None), *config.train.teachers]
    for name in filter(None, [*named, *dict(getattr(config.data, "monolingual", ())).values()]):
        path = Path(name).expanduser()
        yield from [path] if path.is_dir() else _folders_of([path])
    if config.wandb.mode in ("auto", "online"):
        yield _set_by("NETRC", "~/.netrc")
        yield _set_by("WANDB_CONFIG_DIR", "~/.config/wandb")
    if any(url.startswith("s3") for url in _urls(config.data)):
        yield _set_by("AWS_SHARED_CREDENTIALS_FILE", "~/.aws")
        yield _set_by("AWS_CONFIG_FILE", "~/.aws")


def _set_by(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def _urls(data: Data) -> list[str]:
    entries = [entry for split in data.splits for entry in data.corpora(split)]
    names = [data.dir, *(name for entry in entries for name in (entry.path, entry.source, entry.target) if name)]
    return [name for name in names if remote.is_url(name)]


def _corpus_folders(entry: Entry, cache: Path) -> Iterator[Path]:
    """Yield the local folders that hold an entry's files. Training hashes those even when the shards exist."""
    languages = Languages(entry.source_lang, entry.target_lang) if entry.source_lang and entry.target_lang else None
    for name in (entry.path, entry.source, entry.target):
        if not name or name in (GENERATED, *NAMED) or remote.is_url(name):
            continue
        if (path := local_folder(name)).is_dir():
            yield path
        try:
            files = [file.path for file in locate(name, languages if entry.path else None, cache).files if file.path]
        except InputError:  # it is missing, or a prefix such as that of PREFIX.src and PREFIX.ref0
            files = [*map(Path, glob.glob(f"{glob.escape(str(path))}.*"))]
        yield from _folders_of(files)


def _folders_of(files: Iterable[Path]) -> Iterable[Path]:
    """Return the folders that hold these files, and those that hold whatever they link to."""
    folders: dict[Path, None] = {}
    for file in filter(Path.exists, files):
        folders[file.parent] = None
        while file.is_symlink():
            target = file.readlink()
            folders[(file.parent / target).parent] = None
            file = file.parent.resolve() / target
            folders[file.parent] = None
    return folders


def _names(path: Path) -> list[Path]:
    """Return a path as typed and as resolved, and as it reads with any of its links replaced by that link's text."""
    names = list(dict.fromkeys([Path(os.path.abspath(path)), path.resolve()]))
    for name in names:  # the list grows meanwhile
        for link in filter(os.path.islink, (name, *name.parents)):
            followed = Path(os.path.normpath(link.parent / link.readlink() / name.relative_to(link)))
            if followed not in names and len(names) < _MOST_NAMES:
                names.append(followed)
    return names


def _outermost(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that lie within none of the others, once each."""
    known = dict.fromkeys(paths)
    return [path for path in known if not any(parent in known for parent in path.parents)]
