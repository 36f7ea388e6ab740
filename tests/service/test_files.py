"""The HATS files are served, and nothing else. Each request sees the catalog as it is then."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

import hats_core
from hats_import.cli import main
from tests.service.client import error_of, final_phase, submit, table_of
from tests.support import archive
from tests.support.catalogs import collected, imported, snapshot
from tests.support.living import ids_of
from tests.support.surveys import survey


def test_our_reader_opens_a_served_collection(service, folder):
    near, far = hats_core.open_catalog(folder / "gaia"), hats_core.open_catalog(f"{service.url}/hats/gaia")
    assert far.drop("parallax").to_arrow().equals(near.drop("parallax").to_arrow())
    assert len(far.id_search({"id": 7}).to_arrow()) == 1 and len(far.margin) == len(near.margin)


def test_ranges_and_etags(service, folder):
    leaf = next(folder.glob("gaia/gaia/dataset/*/*/*.parquet"))
    path, data = f"/hats/{leaf.relative_to(folder)}", leaf.read_bytes()
    tag = service.request("HEAD", path).headers["ETag"]
    for headers, status, body in [
        ({}, 200, data),
        ({"Range": "bytes=4-9"}, 206, data[4:10]),
        ({"Range": "bytes=-8"}, 206, data[-8:]),
        ({"Range": "bytes=100-", "If-Range": tag, "If-Match": tag}, 206, data[100:]),
        ({"Range": "bytes=0-99999999"}, 206, data),
        ({"Range": "bytes=4-9", "If-Range": '"older"'}, 200, data),
        ({"Range": f"bytes={len(data)}-"}, 416, b""),
        ({"If-None-Match": tag}, 304, b""),
        ({"If-Match": '"older"'}, 412, b""),
    ]:
        response = service.get(path, headers=headers)
        assert (response.status, response.data, response.headers["ETag"]) == (status, body, tag), headers
    assert service.get(path, headers={"Range": "bytes=-8"}).headers["Content-Range"].endswith(f"/{len(data)}")
    assert {service.request(method, path).status for method in ("PUT", "POST", "DELETE")} == {405}


@pytest.mark.parametrize("is_recorded", [True, False])
def test_no_path_leaves_a_catalog_and_no_private_file_is_served(service, folder, is_recorded):
    name = f"private{int(is_recorded)}"
    root, bad = folder / name, survey(20).set_column(2, "dec", [[95.0, *range(19)]])
    with pytest.warns(hats_core.HatsWarning):
        imported(bad, root, bad_rows="skip")
    assert list(root.rglob("rejected_rows*"))
    if not is_recorded:
        shutil.rmtree(root / "_versions")
    leaf = next(root.glob("dataset/*/*/*.parquet"))
    planted = [
        "notes.txt",
        "_hats_scratch/run.arrow",
        "_hats_stage/hats.properties",
        "dataset/Norder=9/Dir=0/Npix=1.parquet",
    ]
    for path in planted:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(leaf, root / path)
    (root / "point_map.fits").unlink()
    (root / "point_map.fits").symlink_to(folder / "secret.txt")
    rejected = [str(file.relative_to(root)) for file in root.rglob("rejected_rows*")]
    outside = ["..%2Fsecret.txt", "%2e%2e/secret.txt", f"/{folder}/secret.txt", "dataset/%00", "dataset/"]
    for path in [*planted, *rejected, *outside, "point_map.fits"]:
        assert service.get(f"/hats/{name}/{path}").status == 404, path
    for path in (
        "%2e%2e/secret.txt",
        ".hidden/hats.properties",
        "secret.txt",
        f"{name}-input/part000.parquet",
    ):
        assert service.get(f"/hats/{path}").status == 404, path
    assert len(hats_core.open_catalog(f"{service.url}/hats/{name}").to_arrow()) == 19
    shutil.rmtree(root)


def test_the_work_of_another_program_is_seen_at_once(service, folder, tmp_path):
    for rows in (5, 6):
        made = imported(survey(rows), tmp_path / f"made{rows}")
        shutil.rmtree(made / "_versions")
        shutil.copytree(made, folder / "foreign", dirs_exist_ok=True)
        assert len(table_of(service.query("SELECT id FROM foreign"))) == rows
    shutil.rmtree(folder / "foreign")


def has_pages(parquet):
    return int.from_bytes(parquet[-8:-4], "little") + 12 < len(parquet)


def test_a_change_is_seen_at_once_and_only_tagged_versions_keep_their_rows(service, folder):
    root, url = imported(survey(60, halo=0), folder / "nightly"), f"{service.url}/hats/nightly"

    def rows():
        return table_of(service.query("SELECT COUNT(*), MIN(id) FROM nightly"))[0][0]

    def served_ids():
        """Of every file on the disk that holds rows, and that the service gives."""
        files = [path for path, data in snapshot(root).items() if data[:4] == b"PAR1" and has_pages(data)]
        given = [path for path in files if service.get(f"/hats/nightly/{path}").status == 200]
        return {key for path in given for key in pq.ParquetFile(root / path).read()["id"].to_pylist()}

    assert rows() == 60 and served_ids() == set(range(60))
    for last in (10, 20):
        assert main(["delete", str(root), "--where", f"id < {last}", "--quiet"]) == 0
        assert rows() == 60 - last and served_ids() == set(range(last, 60))
    hats_core.tag(root, "dr1", version=2)
    assert served_ids() == set(range(10, 60))
    assert len(hats_core.open_catalog(url, version="dr1").to_arrow()) == 50
    assert [each.version for each in hats_core.history(url)][-1] == 3
    with pytest.raises(hats_core.VersionError):
        hats_core.open_catalog(url, version=1).to_arrow()
    hats_core.tag(root, "dr1", delete=True)
    assert served_ids() == set(range(20, 60))

    for leaf in root.glob("dataset/*/*/*.parquet"):
        leaf.write_bytes(b"damaged")
    message = error_of(service.query("SELECT MIN(mag) FROM nightly"), 500)
    assert "could not read" in message and str(folder) not in message
    shutil.rmtree(root)
    assert "no table 'nightly'" in error_of(service.query("SELECT 1 FROM nightly"))


def test_a_client_sets_aside_an_index_that_another_program_left_behind(service, folder, tmp_path):
    root = collected(survey(20), folder / "behind", margins=())
    shutil.rmtree(root / "behind")
    shutil.copytree(imported(survey(30), tmp_path / "behind"), root / "behind")
    shutil.rmtree(root / "behind/_versions")
    with pytest.warns(hats_core.HatsWarning, match="is not used"):
        assert len(hats_core.open_catalog(f"{service.url}/hats/behind").id_search({"id": 25}).to_arrow()) == 1
    shutil.rmtree(root)


def test_catalogs_are_served_from_a_store(s3, folder, tmp_path):
    bucket, near = s3.new_bucket(), hats_core.open_catalog(folder / "gaia")
    s3.set_contents(bucket, {f"all/gaia/{path}": data for path, data in snapshot(folder / "gaia").items()})
    with archive.served(f"{bucket}/all", "--storage-options", json.dumps(s3.options)) as service:
        rows = table_of(service.query("SELECT id FROM gaia WHERE DISTANCE(ra, dec, 200, -41.8) < 0.4"))
        assert sorted(rows["id"]) == ids_of(near.cone_search(200, -41.8, 1440)) != []
        cone = table_of(service.get("/scs/gaia", {"RA": 200, "DEC": -41.8, "SR": 0.4}))
        assert len(cone) == len(rows)
        job = submit(service, "SELECT COUNT(*) FROM gaia WHERE mag < 15", PHASE="RUN")
        assert final_phase(service, job) == "COMPLETED"
        assert table_of(service.get(f"{job}/results/result"))[0][0] == len(ids_of(near.query("mag < 15")))
        far = hats_core.open_catalog(f"{service.url}/hats/gaia")
        assert ids_of(far.id_search({"id": 7})) == [7]

        new = imported(survey(20, spots=((40, 20, 1),), halo=0), tmp_path / "new")
        hats_core.copy_catalog(new, f"{bucket}/all/new", working_copy=True, storage_options=s3.options)
        options = ["--storage-options", json.dumps(s3.options), "--quiet"]
        for last in (0, 5):
            assert main(["delete", f"{bucket}/all/new", "--where", f"id < {last}", *options]) == 0
            assert table_of(service.query("SELECT COUNT(*) FROM new"))[0][0] == 20 - last
            assert ids_of(hats_core.open_catalog(f"{service.url}/hats/new")) == list(range(last, 20))
        pages = [service.get(path) for path in ("/", "/tap/tables", "/tap/examples", "/moc/gaia")]
        assert {page.status for page in pages} == {200}
        assert service.get("/hats/gaia/absent").status == service.get("/hats/none/properties").status == 404

        s3.fault = lambda request: 403 if "Npix" in request.path else None
        pages.append(service.query("SELECT MAX(mag + 1) FROM gaia"))
        assert "could not read" in error_of(pages[-1], 500)
        private = (s3.SECRET, s3.KEY, s3.endpoint, bucket)
        assert not [text for text in private for page in pages if text.encode() in page.data]
