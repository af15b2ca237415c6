"""What is stored is its owner's alone, and no message holds a password."""

import os
import traceback
from urllib.parse import quote

import pytest
from support.servers import free_port

from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu.runtime.compiler import compiled
from tilewright.hardware.cpu.runtime.object_cache import object_folder
from tilewright.program.errors import InputError
from tilewright.server.settings import Settings, read_settings
from tilewright.server.store.database import Database
from tilewright.server.workers.cluster import Broker
from tilewright.synthesis.driver.cache import StoreError

PASSWORDS = [f"Kiwi{middle}Plum" for middle in ("@", "/", "#", "?", ":", "@x/", "@x:", " ", "%")]
PASSWORDS += ["Kiwi&Plum=1", "Kiwi?Plum=1", "Kiwi@127.0.0.1:1/x?Plum=1", "Kiwi@[Plum"]


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def open_to_others(*paths):
    return [path.name for path in paths if path.stat().st_mode & 0o077]


def leaks(error):
    text = "".join(traceback.format_exception(error)).lower()
    return "kiwi" in text or "plum" in text


@pytest.mark.parametrize("first", [object_folder, lambda: None])
def test_all_that_we_make_is_private_under_any_umask(first, umask, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "share/home"))
    umask(0)
    first()
    with Database(Settings()):
        compiled("int seven;", load_target("cpu"))
        made = list(tmp_path.rglob("*"))
        assert {".db", ".db-wal", ".db-shm", ".so"} <= {path.suffix for path in made}
        assert open_to_others(*made) == []


@pytest.mark.parametrize("theirs", [[], ["notes.txt"]])
def test_our_files_are_tightened_and_the_folder_only_if_it_is_all_ours(theirs, home, umask):
    with Database(Settings()):
        for name in theirs:
            (home / name).touch()
        for path in (home, *home.iterdir()):
            path.chmod(0o755 if path.is_dir() else 0o644)
        Database(Settings()).close()
        assert open_to_others(home, *home.iterdir()) == (theirs and ["home", *theirs])


def test_a_named_database_is_private_unless_it_was_shared_on_purpose(umask, tmp_path):
    def mode_after_opening():
        Database(Settings(database_url=f"sqlite:///{file}")).close()
        return file.stat().st_mode & 0o777

    file = tmp_path / "team.db"
    tmp_path.chmod(0o755)
    assert mode_after_opening() == 0o600 and open_to_others(tmp_path)
    for before, after in [(0o644, 0o600), (0o660, 0o660)]:
        file.chmod(before)
        assert mode_after_opening() == after


@pytest.mark.parametrize("spelled", [str, lambda password: quote(password, safe="")])
@pytest.mark.parametrize("form", ["me:{password}@{host}/db", "me@{host}/db?password={password}"])
def test_no_error_holds_the_databases_password(form, spelled, monkeypatch):
    def refuse(*_, **options):  # as the driver does, without going to a host that was misread
        said = {name: value for name, value in options.items() if name != "password"}
        raise psycopg.OperationalError(f"cannot connect with {said}")

    psycopg = pytest.importorskip("psycopg")
    monkeypatch.setattr(psycopg, "connect", refuse)
    for password in PASSWORDS:
        url = "postgresql://" + form.format(password=spelled(password), host="127.0.0.1:1")
        with pytest.raises(StoreError) as refusal:
            Database(Settings(database_url=url))
        assert not leaks(refusal.value), url


def test_an_error_still_says_which_server_and_why():
    pytest.importorskip("psycopg")
    url = f"postgresql://me:Kiwi%40Plum@127.0.0.1:{free_port()}/db"
    with pytest.raises(StoreError, match=r"(?s)me:\*\*\*@127\.0\.0\.1.*refused"):
        Database(Settings(database_url=url))


@pytest.mark.parametrize(
    "rest", [":Kiwi@Plum/x@127.0.0.1", "me:1#Plum@127.0.0.1", "127.0.0.1/0?password=Kiwi&Plum=1"]
)
def test_a_broker_url_that_would_spill_its_password_is_refused(rest):
    with pytest.raises(InputError, match="%40") as refusal:
        Broker(f"redis://{rest}")
    assert not leaks(refusal.value)


def test_a_bad_token_is_not_repeated(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TOKEN", PASSWORDS[0] + "\udcff")
    with pytest.raises(InputError, match="TILEWRIGHT_TOKEN") as refusal:
        read_settings()
    assert not leaks(refusal.value)
