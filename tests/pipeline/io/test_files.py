# ruff: noqa: RUF001
import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.json_rows import json_rows
from overopt.pipeline.io.text import read_lines, stream_lines

LINES = ["prompt,chosen,rejected\n", "Where is the café?,“Over there” – by the river.,No idea.\n"]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_each_documented_encoding_and_only_a_guess_is_announced(tmp_path, capsys, encoding):
    (tmp_path / "a.csv").write_bytes("".join(LINES).replace("\n", "\r\n").encode(encoding))
    assert read_lines(tmp_path / "a.csv") == LINES
    assert ("read as Windows-1252" in capsys.readouterr().err) == (encoding == "cp1252")


@pytest.mark.parametrize("odd", ["é" * 8, "Париж", "😀🎉", "你好", "→∑∫≠", "\x1b[0m é", "a\u200bb"])
def test_unusual_text_in_utf8_stays_as_it_is(tmp_path, odd):
    (tmp_path / "a.csv").write_text(f"{LINES[0]}{odd},{odd},b\n", encoding="utf-8")
    assert read_lines(tmp_path / "a.csv")[1] == f"{odd},{odd},b\n"


TABLES = {
    "cp1252": "Où est la bibliothèque ?,Près de l’église à côté du marché.,Je ne sais pas ça.",
    "cp1250": "Kde je nádraží?,Nádraží je přímo před vámi u řeky.,Nevím. Děkuji.",
    "cp1254": "Türkiye'nin başkenti neresi?,Başkent Ankara'dır değil mi?,Üzgünüm.",
    "cp1251": "Какая столица Франции?,Это Париж.,Я не знаю.",
    "cp1253": "Ποια είναι η πρωτεύουσα της Ελλάδας;,Είναι η Αθήνα.,Δεν ξέρω.",
    "gbk": "中国的首都是哪里？,北京是中国的首都。,我不知道。",
    "cp932": "日本の首都はどこですか？,東京です～。,わかりません。",
}


@pytest.mark.parametrize("encoding", TABLES)
@pytest.mark.parametrize("english_rows", [0, 20_000])
@pytest.mark.parametrize("large", [0, 2**26])
def test_each_language_in_its_windows_encoding(
    tmp_path, monkeypatch, encoding, english_rows, large
):
    monkeypatch.setattr("overopt.pipeline.io.text._LARGE", large)
    lines = [LINES[0], *["Why?,Because.,No idea.\n"] * english_rows, TABLES[encoding] + "\n"]
    (tmp_path / "a.csv").write_bytes("".join(lines).encode(encoding))
    assert list(stream_lines(tmp_path / "a.csv")) == lines


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_each_language_in_wide_unicode(tmp_path, encoding, table):
    lines = [table + "\n", "plain\n", "上不下\n", "plain\n", table]
    (tmp_path / "a.csv").write_bytes("".join(lines).encode(encoding))
    assert read_lines(tmp_path / "a.csv") == lines


@pytest.mark.parametrize("name", ["é", "modèle", "naïve", "£", "ø"])
def test_a_few_accents_among_numbers_are_western(tmp_path, name):
    lines = ["run,kl,gold\n", *(f"{name},{kl},0.{kl}3\n" for kl in range(4))]
    (tmp_path / "a.csv").write_bytes("".join(lines).encode("cp1252"))
    assert read_lines(tmp_path / "a.csv") == lines


# Each of these could pass for the sign of another encoding, or of a file that is not text.
LURES = [
    '<meta charset="windows-1251">', '<?xml version="1.0" encoding="shift_jis"?>', "%PDF-",
    "# coding: latin-1\n", "+AGEAYgBj-", "+/v8-", "~{<:Ky~}", "\x1b$B$3$s\x1b(B", "Ã©", "\n", "é",
]  # fmt: skip
CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")


@settings(deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(LURES) | st.text(CHARACTERS)).map("".join),
    st.sampled_from([None, "cp1251"]),
)
@example("prompt,chosen\na\0b\0c\0d\0e\0f\0\n", None)
def test_valid_utf8_is_never_misread(tmp_path_factory, text, named):
    file = tmp_path_factory.getbasetemp() / "any.txt"
    file.write_bytes(text.encode())
    assert "".join(read_lines(file, named)) == text


def test_a_named_encoding_goes_before_a_guess_but_not_before_unicode(tmp_path, capsys):
    for encoding in ("mac_roman", "utf-8", "utf-16"):
        (tmp_path / "a.csv").write_bytes("".join(LINES).encode(encoding))
        assert read_lines(tmp_path / "a.csv", "mac_roman") == LINES
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("utf-8", "not text in utf-8.* data.encoding .* --encoding"),
        ("utf-16", "not text in utf-16"),
        ("russian", "russian is unknown"),
        ("hex", "hex is unknown"),
    ],
)
def test_a_wrong_encoding_is_refused(named, message):
    with pytest.raises(UserError, match=message):
        read_lines(Path(__file__).parents[2] / "fixtures" / "faults" / "cp1251.csv", named)


@pytest.mark.parametrize(
    "text",
    [
        '[{"a": "],"}, {"a": "y"},\n]',
        '{"rows": [{"a": "],"}, {"a": "y"},]}',
        '{"a": "],"},\n\n{"a": "y"},\n',
        json.dumps({"a": "],"}, indent=2) + "\n" + json.dumps({"a": "y"}, indent=2),
    ],
)
def test_json_as_people_type_it(text):
    rows = json_rows(Path("a.json"), text.splitlines(keepends=True))
    assert [row for _, row in rows] == [{"a": "],"}, {"a": "y"}]
