"""A false alarm removes its detection from its photo, creates no other, and is undone by a crop."""

from dataclasses import replace

import cv2
import pytest

import storefront
from storefront.config.settings import ConfigOverrides
from storefront.enrollment.crops import create_false_alarm_item
from storefront.geometry import quads
from storefront.items import Database, Item
from storefront.recognition.candidates import Candidate, apply_nms
from storefront.recognition.false_alarms import FalseAlarmFilter
from storefront.recognition.patch_search import locate_region
from storefront.synthetic import artwork
from tests import scenes
from tests.scenes import list_brands, make_lookalike_shop, make_shop, render_frame


def crop_box(image, box, margin=0):
    x1, y1, x2, y2 = map(round, box)
    return image[y1 - margin : y2 + margin, x1 - margin : x2 + margin].copy()


def recognize_brands(db, image):
    return list_brands(storefront.Recognizer(db).recognize(image))


@pytest.fixture
def names_db(tmp_path):
    (names := tmp_path / "names.txt").write_text("Brixton\nTandoor\n")
    storefront.build_db(names, tmp_path / "db")
    return tmp_path / "db"


@pytest.mark.parametrize("scale", [1, 0.6])
@pytest.mark.parametrize("margin", [0, 20, None])
def test_region_is_located_only_in_a_copy_of_its_photo(scale, margin):
    def render_sign(text):
        return render_frame(replace(make_shop("BRIXTON"), artwork=artwork.render_logo(text, scenes.TYPEFACE)))

    image, (box,) = render_sign("BRIXTON")
    for text in ("BRIXTON", "BRAXTON"):
        other_image, (other_box,) = render_sign(text)
        copy = other_image if margin is None else crop_box(other_image, other_box, margin)
        copy = cv2.resize(copy, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        assert (locate_region(image, quads.make_rectangle(*box), copy) is not None) == (text == "BRIXTON")


def test_unlocated_sign_is_suppressed_with_the_candidates_that_it_outscored():
    image, boxes = render_frame(make_shop("BRIXTON"), make_shop("Tandoor"))
    marked_quad, other_quad = (quads.make_rectangle(*box) for box in boxes)
    alarm = create_false_alarm_item(image, "A")
    items = [Item("name", brand, "", text=brand) for brand in "ABC"]
    items.append(Item("false_alarm", "A", "", jpeg=alarm.jpeg, quads=[quads.get_image_quad(image).tolist()]))
    candidates = [Candidate(index, 0.9 - 0.1 * index, marked_quad + index) for index in range(3)]
    candidates.append(Candidate(1, 0.6, other_quad))
    filtered = FalseAlarmFilter(Database(ConfigOverrides(), tuple(items))).suppress_candidates(
        candidates, image
    )
    assert [
        (detection.brand_index, detection.score) for detection in apply_nms(filtered) if detection.score > 0.1
    ] == [(1, 0.6)]


def test_whole_photo_suppresses_every_sign_of_a_name_only_brand(names_db):
    image, _ = render_frame(make_shop("BRIXTON"), make_lookalike_shop("BRIXTON"), make_shop("Tandoor"))
    assert recognize_brands(names_db, image) == ["Brixton", "Brixton", "Tandoor"]
    storefront.add_false_alarm(names_db, "Brixton", image)
    assert recognize_brands(names_db, image) == ["Tandoor"]


@pytest.mark.parametrize("is_whole_photo", [False, True])
def test_crop_of_the_sign_undoes_a_false_alarm_until_it_is_marked_again(names_db, is_whole_photo):
    image, (box,) = render_frame(make_shop("BRIXTON"))
    marked_image = image if is_whole_photo else crop_box(image, box, 15)
    storefront.add_false_alarm(names_db, "Brixton", marked_image)
    assert recognize_brands(names_db, image) == []
    storefront.add_crop(names_db, "Brixton", crop_box(image, box, 8))
    assert recognize_brands(names_db, image) == ["Brixton"]
    storefront.add_false_alarm(names_db, "Brixton", marked_image)
    assert recognize_brands(names_db, image) == []


def test_crop_of_another_design_keeps_the_false_alarm(names_db):
    image, (box,) = render_frame(make_lookalike_shop("BRIXTON"))
    storefront.add_false_alarm(names_db, "Brixton", crop_box(image, box, 15))
    storefront.add_crop(names_db, "Brixton", make_shop("BRIXTON").render_crop())
    assert recognize_brands(names_db, image) == []
    assert recognize_brands(names_db, render_frame(make_shop("BRIXTON"))[0]) == ["Brixton"]
