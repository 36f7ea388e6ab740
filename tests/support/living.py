"""A collection that changes, beside the ids that each of its versions must hold."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import hats_core
from hats_import import AppendArguments, CollectionArguments, pipeline
from tests.support.surveys import survey

RELEASED = Path(__file__).parents[1] / "released/ecb9f1e/catalogs"


def ids_of(catalog):
    return sorted(catalog.to_arrow()["id"].to_pylist())


def published(contents):
    """The files that any HATS reader sees."""
    return {name: data for name, data in contents.items() if "_versions" not in name.split("/")}


class Living:
    def __init__(self, path, options=None):
        self.path, self.options = path, {"storage_options": options}
        self.ids, self.nights = {}, 0

    @classmethod
    def imported(cls, path, options=None, **arguments):
        living, (parent, _, name) = cls(path, options), str(path).rpartition("/")
        rows = survey(150, spots=((40, 20, 3), (45, 0, 1)), halo=0)
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(rows, file := Path(folder, "rows.parquet"))
            at = {"output_path": parent, "output_artifact_name": name, "progress_bar": False}
            collection = CollectionArguments(**at, **living.options)
            collection.catalog(
                input_file_list=[file], pixel_threshold=100, highest_healpix_order=6, **arguments
            )
            collection.add_margin(is_default=True, margin_threshold=3600).add_index(indexing_column="id")
            pipeline(collection)
        living.ids[1] = sorted(rows["id"].to_pylist())
        return living

    @property
    def version(self):
        return max(self.ids)

    def open(self, **more):
        return hats_core.open_catalog(self.path, **self.options, **more)

    def append(self):
        """Rows in a tile that is there, and in a new one."""
        self.nights += 1
        spots = ((45, 0, 0.3), (100 + 90 * self.nights, -40, 0.1))
        rows = survey(20, self.nights, spots=spots, halo=0, first_id=1000 * self.nights)
        self.ids[self.version + 1] = sorted(self.ids[self.version] + rows["id"].to_pylist())
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(rows, file := Path(folder, "night.parquet"))
            pipeline(AppendArguments(self.path, input_file_list=[file], progress_bar=False, **self.options))

    def rollback(self, version):
        self.ids[self.version + 1] = self.ids[version]
        return hats_core.rollback(self.path, version, **self.options)

    def versions(self):
        return [each.version for each in hats_core.history(self.path, **self.options)]

    def assert_holds(self, catalog, version):
        ids = self.ids[version]
        assert ids_of(catalog) == ids and len(catalog) == len(ids)
        wanted = {ids[0], ids[-1], 1000, 2000}
        assert ids_of(catalog.id_search({"id": list(wanted)})) == sorted(wanted & set(ids))
        assert set(ids_of(catalog.margin)) <= set(ids)

    def assert_whole(self):
        for version in self.versions():
            self.assert_holds(self.open(version=version), version)
        assert hats_core.verify(self.path, **self.options).problems == []
