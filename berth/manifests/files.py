"""Finds the files that `-f` names, and the Kubernetes objects in each, with Lists unpacked."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from berth.errors import UserError
from berth.manifests import SUFFIXES
from berth.manifests.documents import Document, FieldPath, read_documents
from berth.manifests.manifest import Data, Manifest
from berth.manifests.source import STANDARD_INPUT, name_of

# Older API versions, and the current one that each is read as. No field that Berth reads differs.
_CURRENT_VERSIONS = {
    ("ElasticQuota", "scheduling.sigs.k8s.io/v1alpha1"): "scheduling.x-k8s.io/v1alpha1",
    ("NodeResourceTopology", "topology.node.k8s.io/v1alpha1"): "topology.node.k8s.io/v1alpha2",
    ("NodeResourceTopology", "topology.node.k8s.io/v1"): "topology.node.k8s.io/v1alpha2",
}


def read_files(paths: Iterable[Path], *, recursive: bool = False) -> list[list[Manifest]]:
    """One list for each file, in the order given. A folder's files go by name."""
    paths = list(paths)
    files = [unpack(read_documents(file)) for path in paths for file in files_in(path, recursive)]
    if paths and not any(files):
        deeper = not recursive and any(files_in(path, True) != files_in(path, False) for path in paths)
        hint = "; add -R to read the folders inside" if deeper else ""
        raise UserError(f"there are no objects in {', '.join(map(name_of, paths))}{hint}")
    return files


def unpack(documents: Iterable[Document]) -> list[Manifest]:
    """The objects in these documents, with each List or array replaced by its items."""
    return [manifest for document in documents for manifest in _objects(document, document.content, (), {})]


def files_in(path: Path, recursive: bool) -> list[Path]:
    try:
        if path == STANDARD_INPUT or not path.is_dir():
            return [path]
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
        return [
            file
            for entry in entries
            if (recursive and not entry.is_symlink() if entry.is_dir() else entry.suffix.lower() in SUFFIXES)
            for file in files_in(entry, recursive)
        ]
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def _objects(document: Document, value: Any, path: FieldPath, implied: Data) -> Iterator[Manifest]:
    """`implied` holds the kind and apiVersion that the items of a typed list, such as a PodList, omit."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(document, item, (*path, index), implied)
    elif isinstance(value, dict):
        manifest = Manifest(implied | value, document, path)
        for field in ("kind", "apiVersion"):
            if not (given := manifest.content.get(field)) or not isinstance(given, str):
                raise manifest.error(f"{field} is not set, so this is not a Kubernetes object")
        kind, version = manifest.kind, manifest.content["apiVersion"]
        if "items" in value and isinstance(value["items"], list | None):  # kubectl's test, whatever the kind
            of_items = (
                {"kind": kind.removesuffix("List"), "apiVersion": version} if kind.endswith("List") else {}
            )
            yield from _objects(document, value["items"], (*path, "items"), of_items)
        else:
            manifest.content["apiVersion"] = _CURRENT_VERSIONS.get((kind, version), version)
            yield manifest
    elif value is not None:
        raise UserError(f"{document.where(path)}: expected a Kubernetes object, not {value!r:.60}")
