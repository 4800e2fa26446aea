import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from narw_tf.outputs import OutputFolder, as_text, from_text


@given(st.text("a'\"=+-@; \t\r\n", max_size=8))
def test_text_stays_text_however_a_spreadsheet_splits_it_and_is_read_back(text):
    assert from_text(as_text(text)) == text
    line = io.StringIO()
    csv.writer(line).writerow(["x", as_text(text)])
    for delimiter in ",;\t":
        for cells in csv.reader(io.StringIO(line.getvalue(), newline=""), delimiter=delimiter):
            assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_overwriting_deletes_only_the_files_that_were_listed(tmp_path):
    folder = OutputFolder(tmp_path, {"command": "x"}, {}, ["table.csv"], overwrite=True)
    with folder.claimed():
        folder.own_files.add(["figures/ours.svg", "pars/deep/ours.csv"])
        for name in "figures/ours.svg", "pars/deep/ours.csv", "figures/theirs.svg", "table.csv":
            (tmp_path / name).write_text("")
    with folder.claimed():
        left = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("[!.]*")}
    assert left == {"config.json", "figures", "figures/theirs.svg"}
