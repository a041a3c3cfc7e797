"""A word that may stand for a visit never passes for the baseline."""

from mri.baseline import baseline_scans
from tests.mri.scan_files import import_scans, places, write_nifti, write_series

TABLE = "case\n" + "".join(f"P{number}\n" for number in range(1, 10))


def imported(cohort, folder, *names):
    for name in names:
        write_nifti(folder / f"{name}.nii")
    return import_scans(cohort, folder, TABLE)


def held(cohort):
    return sorted(cohort.scans.filter(needs_visit=True).values_list("case__name", "kind", "visit_words"))


def test_words_are_doubted_by_their_place(cohort, folder):
    doubtful = ["P1/Kontrolle/t1", "P2_ctrl_t1", "P3/2/T1/image", "sub-P4/ses-b/anat/sub-P4_ses-b_T1w", "P5/study2/t2"]
    repeated = ["P6_t1", "P6_t1_efter", "P6_t2_efter", "P7_flair_efter", "P7_seg_efter"]
    plain = ["HGG/P8/anat/t1_mpr_tra_gk_v4", "HGG/P8/T2_tse/image", "HGG/P8/masks/automated_approx_segm"]
    imported(cohort, folder, *doubtful, *repeated, *plain, "P9/preop/roh/t1", "P9/P9_ce-gad_T1w", "P9/P9_ax_3d_flair")
    assert held(cohort) == [
        *[("P1", "T1", "kontrolle"), ("P2", "T1", "ctrl"), ("P3", "T1", "2"), ("P4", "T1", "ses b")],
        *[("P5", "T2", "study2"), ("P6", "T1", "efter"), ("P6", "T2", "efter")],
        *[("P7", "FLAIR", "efter"), ("P7", "tumour-mask", "efter")],
    ]


def test_processed_copies_and_the_date_of_an_only_visit_raise_no_question(cohort, folder):
    copies = [f"P1_nifti/P1_{name}" for name in ("T1", "T1_bias", "T1c", "T1c_bias", "T1_N4", "T1_norm")]
    dated = ["P2/P2_1996.08.23_t1", "P2/P2_1996.08.23_t2", "P3/23.08.2001/t1", "P3/24.11.2001/t2"]
    imported(cohort, folder / "a", *copies, *dated)
    assert held(cohort) == [("P3", "T1", "23.08.2001"), ("P3", "T2", "24.11.2001")]
    imported(cohort, folder / "b", "P2/P2_1997.01.02_flair")
    assert ("P2", "FLAIR", "1997.01.02") in held(cohort)


def test_a_later_delivery_is_told_from_the_baseline_by_its_words(cohort, folder, work_off):
    imported(cohort, folder / "first", "vorher/P1/t1")
    work_off()
    imported(cohort, folder / "second", "nachher/P1/t1", "nachher/P1/t2", "nachher/P2/t1")
    assert held(cohort) == [("P1", "T2", "nachher"), ("P2", "T1", "nachher")]
    write_series(folder / "third/P3/Rezidiv/1", "t1")
    import_scans(cohort, folder / "third")
    assert ("P3", 1, "T1") in places(cohort)


def test_one_answer_places_them_all_and_holds_for_later_imports(cohort, folder, work_off, member, signed_in):
    imported(cohort, folder / "a", "P1/Erst/t1", "P1/Kontrolle/t1", "P1/Kontrolle/t2", "P2/Kontrolle/t1")
    work_off()
    assert not baseline_scans(cohort) and set(cohort.scans.values_list("state", flat=True)) == {"needs_visit"}

    client, page = signed_in(member("researcher")), f"/cohorts/{cohort.pk}/scans/"
    assert "Which visit do these words stand for?" in client.get(page).text
    assert "Moved 3 scans" in client.post(f"{page}visits/", {"words": "Kontrolle", "timepoint": 2}, follow=True).text
    answer = {"cohort": cohort.pk, "words": "erst", "timepoint": 0}
    assert client.post("/api/scans/visits/", answer, "application/json").json() == {"moved": 1}
    assert [scan.path for own in baseline_scans(cohort).values() for scan in own.values()] == [
        str(folder / "a/P1/Erst/t1.nii")
    ]
    assert import_scans(cohort, folder / "a").changes == "nothing changed"

    imported(cohort, folder / "b", "P3/kontrolle/t2")
    assert not held(cohort) and ("P3", 2, "T2") in places(cohort)
    ticked = list(cohort.scans.filter(case__name="P1", timepoint=2).values_list("pk", flat=True))
    client.post(f"{page}visits/", {"scans": ticked, "timepoint": 1})
    assert places(cohort) == [("P1", 0, "T1"), ("P1", 1, "T1"), ("P1", 1, "T2"), ("P2", 2, "T1"), ("P3", 2, "T2")]
