from click.testing import CliRunner

from gateway.cli.main import main


def check(file):
    return CliRunner().invoke(main, ["check", "-c", str(file)])


def test_it_prints_the_protected_routes_and_makes_no_store(tmp_path):
    (tmp_path / "c.yaml").write_text("providers:\n  mail: {preset: postmark, prefix: /pm}")
    checked = check(tmp_path / "c.yaml")
    assert (checked.exit_code, "POST /pm/email/batch\n" in checked.stdout) == (0, True)
    assert [file.name for file in tmp_path.iterdir()] == ["c.yaml"]


def test_a_missing_file_is_a_configuration_error(tmp_path):
    checked = check(tmp_path / "c.yaml")
    assert (checked.exit_code, "No such file" in checked.stderr) == (2, True)
