"""`storefront discover`."""

from collections import Counter

import numpy as np
import pytest

import storefront
from storefront.discovery.clustering import SignCluster
from storefront.discovery.related_groups import find_related_clusters
from storefront.discovery.sign_extraction import SignObservation
from tests import scenes
from tests.scenes import compute_box_iou, list_brands, make_shop, render_frame


@pytest.fixture(scope="module")
def street_photos(tmp_path_factory):
    """A directory of photos, and their sign boxes by file name. Only BRIXTON is enrolled in `db`."""
    directory, boxes = tmp_path_factory.mktemp("street"), {}
    for index, name in enumerate(["MARZANO"] * 4 + ["BRIXTON"] * 3 + ["KUDZEK"]):
        image, (box,) = render_frame(
            make_shop(name), seed=index, text_height=22 + 2 * index, yaw=8 * index - 25
        )
        scenes.save_image(directory / f"{index}.jpg", image)
        boxes[f"{index}.jpg"] = box
    return directory, boxes


def test_recurring_signs_are_exported_for_enrollment(street_photos, tmp_path, run_cli, caplog):
    directory, boxes = street_photos
    output_directory, members_path = tmp_path / "output", tmp_path / "members.jsonl"
    assert run_cli("discover", directory, "-o", output_directory, "--jsonl", members_path).status == 0
    members = scenes.read_json_lines(members_path)
    group_sizes = Counter(member["group"].upper() for member in members)
    assert list(group_sizes.items()) == [("MARZANO", 4), ("BRIXTON", 3)]
    assert all(compute_box_iou(member["box"], boxes[member["source"][-5:]]) > 0.5 for member in members)
    contact_sheet = (output_directory / "index.html").read_text().upper()
    assert 0 < contact_sheet.index("MARZANO: 4 SIGNS") < contact_sheet.index("BRIXTON: 3 SIGNS")
    storefront.build_db(output_directory, tmp_path / "db")
    assert not caplog.messages
    image, _ = render_frame(make_shop("MARZANO"), seed=20)
    assert list_brands(storefront.Recognizer(tmp_path / "db").recognize(image)) == [members[0]["group"]]


def test_enrolled_brands_are_excluded(street_photos, db, tmp_path):
    directory, _ = street_photos
    members = storefront.discover(directory, tmp_path / "output", db)
    assert {member.group.upper() for member in members} == {"MARZANO"}


def test_consecutive_frames_of_one_sign_count_once(video, tmp_path):
    members = storefront.discover(video, tmp_path / "output")
    assert [member.group.upper()[:2] for member in members] == ["VE", "VE"]
    assert abs(members[0].time - members[1].time) > 4


def test_failure_overwrites_nothing_and_leaves_no_partial_output(street_photos, tmp_path, run_cli):
    directory, _ = street_photos
    (tmp_path / "existing").mkdir()
    (tmp_path / "existing" / "notes.txt").write_text("keep")
    assert "is not empty" in run_cli("discover", directory, "-o", tmp_path / "existing").err
    assert run_cli("discover", tmp_path / "absent", "-o", tmp_path / "output").status == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["existing", "notes.txt"]


def test_watermarks_and_generic_words_form_no_group(tmp_path):
    for index, name in enumerate(["alamy", "PHARMACY", "MARZANO"] * 2):
        scenes.save_image(tmp_path / "photos" / f"{index}.jpg", render_frame(make_shop(name), seed=index)[0])
    members = storefront.discover(tmp_path / "photos", tmp_path / "output")
    assert [member.group.upper() for member in members] == ["MARZANO"] * 2


def test_groups_are_related_by_distinctive_words_or_design():
    def make_cluster(text, design_index):
        sign = SignObservation("", None, (0, 0, 1, 1), [text], np.eye(8)[design_index], 1, b"", None, False)
        return SignCluster([sign], text)

    texts = ["Marzano", "Ace Pharmacy", "Marzano Express", "Ali Pharmacy", "Kudzek", "库泽克"]
    clusters = list(map(make_cluster, texts, [0, 1, 2, 3, 4, 4]))
    assert find_related_clusters(clusters) == [[0, 2], [4, 5]]
