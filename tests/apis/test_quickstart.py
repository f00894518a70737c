import pytest

from mmrel.cli.main import main


@pytest.mark.slow
def test_all_three_parts_learn_the_generated_scenes(tmp_path, capsys):
    main(["quickstart", "--work-dir", str(tmp_path)])
    table = capsys.readouterr().out.split("On the val split")[1]
    rows = [line.split()[-4:] for line in table.splitlines()[1:4]]
    assert "+ learned NMS" in table
    assert float(rows[0][1]) > 80  # AP50
    assert float(rows[1][3]) > 50 and float(rows[2][3]) > 70  # F1 on detected boxes, and on given ones
    assert len(list((tmp_path / "pictures").iterdir())) == 8
