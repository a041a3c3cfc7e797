"""A slide that was saved again under another case is known by its picture."""

import cv2
import numpy as np

from slides.imaging.reader import Box, SlideReader
from slides.status import cohort_status
from tests.factories import make_slide
from tests.slides.synthetic import tissue_picture
from training.planning import Proposal, plan


def recompressed(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR)


def twins_in(cohort):
    return {row["slide_id"]: row["duplicate_of"] for row in cohort_status(cohort)["slides"] if row["duplicate_of"]}


def test_copies_stay_in_one_fold_and_sections_with_one_outline_do_not(cohort, folder):
    pictures = {str(number): tissue_picture(768, 768, seed=number) for number in range(8)}
    for name, pixels in pictures.items():
        make_slide(cohort, folder, name, pixels=pixels, labels={"diagnosis": "ab"[int(name) % 2]})
    make_slide(cohort, folder, "again", pixels=recompressed(pictures["0"]))
    make_slide(
        cohort, folder, "half", pixels=cv2.resize(pictures["2"], (384, 384), interpolation=cv2.INTER_AREA), mpp=1
    )
    make_slide(cohort, folder, "next-section", case="4", pixels=recompressed(pictures["4"]))
    assert cohort.slides.values("digest").distinct().count() == 11
    assert twins_in(cohort) == {"0": "again", "again": "0", "2": "half", "half": "2"}

    settings = {"encoder": "resnet18", "mpp": 1, "folds": 2, "repeats": 5}
    for fold in plan(Proposal(cohort.tasks.get(), "clam", settings=settings), None).folds:
        for role in (fold.train, fold.validation, fold.test):
            assert ("0" in role, "2" in role) == ("again" in role, "half" in role)


def test_a_real_slide_is_told_from_the_same_tissue_lying_otherwise(cohort, folder, shared):
    with SlideReader(shared / "data/slides/aperio/CMU-1-Small-Region.svs") as reader:
        pixels = np.ascontiguousarray(reader.read(Box(0, 0, 2220, 2960), (555, 740)))
    turn = cv2.getRotationMatrix2D((277, 370), 3, 1)
    turned = cv2.warpAffine(pixels, turn, (555, 740), borderMode=cv2.BORDER_REPLICATE)
    for name, picture in {"first": pixels, "copy": recompressed(pixels), "turned": turned}.items():
        make_slide(cohort, folder, name, pixels=picture, mpp=2)
    assert twins_in(cohort) == {"first": "copy", "copy": "first"}
