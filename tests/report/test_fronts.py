from pathlib import Path

import pytest
from made_up_runs import write_curve, write_point

import tandem
from tandem.cli import main

# Deep-sea treasure's concave front: each treasure, and the steps to reach it.
TREASURES = [
    (1, -1),
    (2, -3),
    (3, -5),
    (5, -7),
    (8, -8),
    (16, -9),
    (24, -13),
    (50, -14),
    (74, -17),
    (124, -19),
]


def write_points(points, folder="runs"):
    return [
        write_point(f"{folder}/{i}", point, kl_budgets=[0.1] * (len(point) - 1) + [0.01 * (i + 1)])
        for i, point in enumerate(points)
    ]


def test_pareto_gives_back_the_runs_that_nothing_beats():
    runs = write_points([(3, 1), (1, 3), (1, 2), (2, 2), (2, 2), (0, 0)])
    assert tandem.pareto(runs) == [runs[1], runs[3], runs[4], runs[0]]
    assert [Path(run) for run in tandem.pareto("runs")] == tandem.pareto(runs)


@pytest.mark.parametrize(("points", "volume"), [(TREASURES, 1155), (TREASURES[::9], 762), ([(5, -30)], 0)])
def test_the_hypervolume_is_the_published_one(points, volume, capsys):
    write_points([*points, (0.5, -40)])
    main(["plot", "runs", "--pareto", "--ref-point", "0", "-2.5e1"])
    printed = capsys.readouterr().out
    assert f"{len(points)} of {len(points) + 1} runs" in printed
    assert f"hypervolume is {volume} from (0, -25)" in printed
    assert Path("front.png").exists()


def test_three_objectives_are_drawn_in_pairs():
    write_points([(1, 1, 2), (2, 1, 1)])
    figure = tandem.plot("runs", pareto=True, ref_point=(0, 0, 0))
    assert len(figure.axes) == 3
    assert figure.get_suptitle().startswith("Plant-v0: hypervolume 3,")


def test_a_weighted_baseline_gets_its_own_hypervolume():
    write_points([(1, 3), (3, 1)])
    for i, point in enumerate([(1, 1), (2, 1)]):
        write_point(f"baseline/{i}", point, "sac", reward_weights=[1, i])
    legend = tandem.plot("runs", "baseline", pareto=True, ref_point=(0, 0)).legends[0]
    assert [text.get_text().partition(", expected")[0] for text in legend.get_texts()[:2]] == [
        "mo-mpo, hypervolume 5",
        "sac, hypervolume 2",
    ]


def test_the_default_reference_point_is_below_every_return():
    write_points([(10, -50), (110, -100)])
    assert (
        tandem.plot("runs", pareto=True).legends[0].get_texts()[-1].get_text() == "reference point (0, -105)"
    )


@pytest.mark.parametrize("point", [(0,), (0, 0, 0), (0, float("nan")), "low"])
@pytest.mark.parametrize("out", ["front.png", "report.html"])
def test_a_bad_reference_point_is_refused(point, out):
    write_points([(1, 2)])
    with pytest.raises(tandem.UsageError, match="reference point"):
        tandem.plot("runs", pareto=True, ref_point=point, out=out)
    assert not Path(out).exists()


def test_runs_that_share_no_objectives_have_no_front():
    first = write_point("first", (1, 2))
    with pytest.raises(tandem.UsageError, match="same environment and objectives"):
        tandem.pareto(first, write_point("swapped", (1, 2), objectives=("comfort", "cost")))
    with pytest.raises(tandem.UsageError, match="has one"):
        tandem.pareto(first, write_curve("single", [1]))
