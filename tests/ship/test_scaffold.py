import pytest

from opwright import cli


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("cuda", [False, True])
def test_a_project_has_its_files_and_no_leftover_markers(tmp_path, cuda):
    assert cli.main(["new", str(tmp_path / "My-ops"), *["--cuda"] * cuda]) == 0
    made = files(tmp_path / "My-ops")
    expected = {".gitignore", "README.md", "pyproject.toml", "tests/test_operators.py"}
    expected |= {f"src/My_ops/{name}" for name in ["__init__.py", "kernels.cpp", *["kernels.cu"] * cuda]}
    assert set(made) == expected
    for name, text in made.items():
        assert not any(f"@{marker}" in text for marker in ("cpu", "cuda", "package", "project", "version"))
        if name.endswith(".py"):
            compile(text, name, "exec")
    assert ("cuda" in "".join(made.values()).lower()) == cuda


@pytest.mark.parametrize(
    "name", ["1st", "a b", "a.b", "class", "torch", "json", "aten", "_x", "x-", "é", "x" * 65, "$(id)"]
)
def test_a_name_that_cannot_be_a_package_is_refused(tmp_path, capsys, name):
    assert cli.main(["new", str(tmp_path / name)]) == 2
    assert "cannot name a package" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_nothing_is_written_if_one_file_exists(tmp_path, capsys):
    (tmp_path / "ops/tests").mkdir(parents=True)
    (tmp_path / "ops/tests/test_operators.py").write_text("mine")
    assert cli.main(["new", str(tmp_path / "ops")]) == 2
    assert "test_operators.py exists already" in capsys.readouterr().err
    assert files(tmp_path) == {"ops/tests/test_operators.py": "mine"}


def test_a_file_in_place_of_the_folder_is_kept(tmp_path, capsys):
    (tmp_path / "ops").write_text("mine")
    assert cli.main(["new", str(tmp_path / "ops")]) == 2
    assert "cannot write" in capsys.readouterr().err
    assert files(tmp_path) == {"ops": "mine"}


def test_other_files_in_the_folder_are_kept(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "ops/LICENSE").write_text("mine")
    assert cli.main(["new", str(tmp_path / "ops")]) == 0
    assert files(tmp_path)["ops/LICENSE"] == "mine"
