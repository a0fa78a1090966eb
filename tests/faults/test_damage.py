"""Damaged, cut and missing files: never served, never passed over in silence, named by `check`, saved by `repair`."""

import hashlib
import random
import re
import shutil
import struct
import tarfile
from pathlib import Path

import pika
import pytest
from pika.exceptions import AMQPError

from faults.stored_folder import FIXTURES
from faults.traffic import (
    CANCEL,
    HOUR,
    arrivals,
    body_of,
    channel_to,
    count,
    declare,
    delayed,
    expiring,
    keyed,
    numbers,
    plain,
    publish,
    take,
)
from harness.duemq import MIB, DueMQ, run_duemq, running
from harness.waiting import wait_until

STORED, LOGGED, SIZE = range(300), range(300, 340), 1000
UNDELIVERABLE = "amq.undeliverable"


def digest(folder):
    files = (file for file in folder.iterdir() if file.is_file() and file.name != "reserve")
    return {file.name: (file.stat().st_mtime_ns, hashlib.sha256(file.read_bytes()).digest()) for file in files}


def flip(file, offset):
    with file.open("r+b") as opened:
        opened.seek(offset)
        byte = opened.read(1)[0]
        opened.seek(offset)
        opened.write(bytes([byte ^ 0x10]))


def cut(file, size):
    with file.open("r+b") as opened:
        opened.truncate(size)


def place_of(folder, pattern, number):
    """The file and the offset of a message's body."""
    places = ((file, file.read_bytes().find(b"<%010d>" % number)) for file in sorted(folder.glob(pattern)))
    return next((file, offset) for file, offset in places if offset >= 0)


def killed_with_a_log_tail(folder, work):
    """Runs `work` between two checkpoints, which come five seconds apart, and kills the broker."""
    for _ in range(10):
        shutil.copytree(folder, spare := folder.with_name("spare"), ignore=shutil.ignore_patterns("reserve", "*.sock"))
        manifest = (folder / "manifest").read_bytes()
        with running(DueMQ(folder)) as broker:
            work(broker)
        # A killed broker leaves its socket, which cannot be copied.
        (folder / "ctl.sock").unlink(missing_ok=True)
        if (folder / "manifest").read_bytes() == manifest:
            return shutil.rmtree(spare)
        shutil.rmtree(folder)
        spare.rename(folder)
    pytest.fail("this machine is too slow to act between two checkpoints")


def publish_one_by_one(broker):
    with channel_to(broker) as channel:
        channel.confirm_delivery()
        for number in LOGGED:
            channel.basic_publish("", "plain", body_of(number, SIZE))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A queue with `STORED` in a run and `LOGGED` in the log, each of those in a batch of its own."""
    folder = tmp_path_factory.mktemp("original") / "data"
    with running(DueMQ(folder)) as broker:
        declare(broker, plain())
        publish(broker, plain(), STORED, SIZE)
        broker.stop()
    killed_with_a_log_tail(folder, publish_one_by_one)
    (folder / "reserve").unlink(missing_ok=True)
    return folder


@pytest.fixture
def folder(original, cleanup, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "data"))


def assert_check_names(folder, file):
    before, check = digest(folder), run_duemq("check", "--data-dir", folder)
    assert check.returncode == 1 and f"{file.name} is damaged" in check.stdout and "duemq repair" in check.stdout
    assert digest(folder) == before
    return check.stdout


def assert_never_served(start, folder, file):
    """The broker refuses to start, or stops when it gets to the damage. `arrivals` checks every body until then."""
    broker = start(shutil.copytree(folder, folder.with_name("served"), ignore=shutil.ignore_patterns("*.sock")))
    if broker.amqp_port:
        with pytest.raises(AMQPError):
            list(arrivals(broker, "plain"))
    assert broker.exit_code() != 0
    assert f"{file.name} is damaged" in broker.log() and "duemq check" in broker.log()


def repaired(start, folder, *options):
    before, into = digest(folder), folder.with_name("repaired")
    repair = run_duemq("repair", "--data-dir", folder, "--into", into, *options)
    assert repair.returncode == 0, repair.stdout
    assert digest(folder) == before
    assert run_duemq("check", "--data-dir", into).returncode == 0
    return start(into), repair.stdout


def everything_in(broker, queue):
    """Takes as many as the queue counts, and checks that there are no more."""
    taken = take(broker, queue, count(broker, queue))
    with channel_to(broker) as channel:
        assert channel.basic_get(queue)[0] is None
    return taken


def reported(output, what):
    return int(re.search(rf"(\d+) (message\(s\) )?{what}", output.split("is damaged: ")[-1]).group(1))


def test_a_sound_folder_passes_and_a_repair_of_it_loses_nothing(start, folder):
    check = run_duemq("check", "--data-dir", folder)
    assert check.returncode == 0 and "holds 340 message" in check.stdout
    assert numbers(everything_in(repaired(start, folder)[0], "plain")) == [*STORED, *LOGGED]


RUN_FAULTS = {
    "a-bit-in-a-leaf": (lambda run: flip(run, run.stat().st_size // 2), range(1, 17)),
    "a-bit-in-the-index": (lambda run: flip(run, run.stat().st_size - 10), [0]),
    "cut-in-half": (lambda run: cut(run, run.stat().st_size // 2), range(150, 167)),
    "missing": (Path.unlink, [300]),
}


@pytest.mark.parametrize("fault", RUN_FAULTS)
def test_a_damaged_run_costs_only_its_damaged_leaves(start, folder, fault):
    (harm, plausible_loss), [run] = RUN_FAULTS[fault], folder.glob("*.run")
    harm(run)
    assert_check_names(folder, run)
    assert_never_served(start, folder, run)

    broker, report = repaired(start, folder)

    saved = numbers(everything_in(broker, "plain"))
    assert saved == sorted(set(saved)) and saved[-len(LOGGED) :] == list(LOGGED)
    assert 340 - len(saved) == reported(report, "known to be lost") in plausible_loss


@pytest.mark.parametrize("harm", [lambda file: flip(file, 40), lambda file: cut(file, 10), Path.unlink])
def test_a_damaged_manifest_is_replaced_by_its_copy(start, folder, harm):
    harm(folder / "manifest")
    assert_check_names(folder, folder / "manifest")
    assert_never_served(start, folder, folder / "manifest")
    assert numbers(everything_in(repaired(start, folder)[0], "plain")) == [*STORED, *LOGGED]


def test_a_damaged_copy_of_the_manifest_is_reported_and_written_anew(start, folder):
    flip(folder / "manifest-copy", 40)
    assert_check_names(folder, folder / "manifest-copy")
    broker = start(folder)
    assert "manifest-copy is damaged" in broker.log()
    broker.stop()
    assert run_duemq("check", "--data-dir", folder).returncode == 0


def test_without_either_manifest_nothing_starts_and_nothing_is_made_up(start, folder):
    for name in ["manifest", "manifest-copy"]:
        (folder / name).unlink()
    assert_never_served(start, folder, folder / "manifest")
    repair = run_duemq("repair", "--data-dir", folder, "--into", folder.with_name("repaired"))
    assert repair.returncode == 1 and "restore a backup" in repair.stdout
    assert not folder.with_name("repaired").exists()


@pytest.mark.parametrize("part", ["header", "records"])
def test_a_damaged_batch_costs_only_that_batch(start, folder, part):
    log, offset = place_of(folder, "log-*", 320)
    flip(log, offset if part == "records" else offset - offset % 4096 + 20)
    assert "Part of the log is gone" in assert_check_names(folder, log)
    assert_never_served(start, folder, log)

    saved = everything_in(repaired(start, folder)[0], "plain")

    assert numbers(saved) == [number for number in range(340) if number != 320]
    assert all(arrival.redelivered for arrival in saved), "the lost batch may have recorded any delivery"


@pytest.mark.parametrize("last_whole", [319, 299], ids=["cut", "missing"])
def test_a_short_log_is_not_taken_for_its_end(start, folder, last_whole):
    log, offset = place_of(folder, "log-*", 320)
    cut(log, offset) if last_whole in LOGGED else log.unlink()
    assert "Part of the log is gone" in assert_check_names(folder, log)
    assert_never_served(start, folder, log)
    assert numbers(everything_in(repaired(start, folder)[0], "plain")) == list(range(last_whole + 1))


def test_a_log_cut_back_to_a_size_that_it_once_had_is_noticed(start, folder):
    killed_with_a_log_tail(folder, lambda broker: publish(broker, plain(), range(340, 500), 10_000))
    log, _ = place_of(folder, "log-*", 499)
    cut(log, MIB)
    assert_check_names(folder, log)
    assert_never_served(start, folder, log)


def test_random_damage_never_changes_a_message_or_goes_unreported(start, folder, tmp_path):
    for seed in range(8):
        chance, victim = random.Random(seed), Path(shutil.copytree(folder, tmp_path / str(seed) / "data"))
        # The last batch is left alone, since damage there cannot be told from a torn write.
        file, offset = place_of(victim, "*", chance.randrange(330) if seed % 2 else chance.randrange(300, 330))
        with file.open("r+b") as opened:
            for distance in [0, *chance.sample(range(20_000), chance.randrange(4))]:
                opened.seek(max(0, offset - distance))
                opened.write(chance.choice([bytes, chance.randbytes])(chance.choice([20, 512, 4096])))
        assert_check_names(victim, file)
        broker, report = repaired(start, victim)
        saved = numbers(everything_in(broker, "plain"))
        assert saved == sorted(set(saved)) and len(saved) == reported(report, "readable") >= 240, f"seed {seed}"
        broker.kill()


def test_a_repair_gets_past_the_loss_of_any_batch_of_a_varied_log(cleanup, tmp_path):
    with tarfile.open(max(FIXTURES.glob("*.tar.xz"))) as archive:
        archive.extractall(tmp_path, filter="data")
    folder, into, gaps = tmp_path / "data", tmp_path / "repaired", 0
    for log in folder.glob("log-*"):
        content = log.read_bytes()
        for page in (page for page in range(0, len(content), 4096) if any(content[page : page + 44])):
            flip(log, page + 44)
            repair = run_duemq("repair", "--data-dir", folder, "--into", into, "--doubtful", "keep")
            assert repair.returncode == 0, repair.stdout
            if "Part of the log is gone" in repair.stdout:
                gaps += 1
                readable = reported(repair.stdout, "readable")
                assert readable > 1000
                assert f"is sound and holds {readable} message" in run_duemq("check", "--data-dir", into).stdout
            shutil.rmtree(into)
            flip(log, page + 44)
    assert gaps >= 10


def schedules_whose_cancels_are_damaged(start, folder, where):
    """Schedules 0 to 99, of which the even ones are cancelled, and unnamed delays 100 to 109 far behind them."""
    broker = start(folder)
    declare(broker, keyed(HOUR), delayed(2 * HOUR))
    publish(broker, keyed(HOUR), range(100))
    publish(broker, delayed(2 * HOUR), range(100, 110))
    broker.stop()
    if where == "run":
        runs, broker = set(folder.glob("*.run")), start(folder)
        publish(broker, CANCEL, range(0, 100, 2))
        broker.stop()
        for run in set(folder.glob("*.run")) - runs:
            run.unlink()
        return

    def cancel(broker):
        with channel_to(broker) as channel:
            channel.tx_select()
            for number in range(0, 100, 2):
                channel.basic_publish("later", "keyed", b"", pika.BasicProperties(headers=CANCEL.headers(number)))
            channel.basic_publish("", "keyed", b"<%010d>" % 7777)
            channel.tx_commit()
        publish(broker, keyed(HOUR), [200])

    killed_with_a_log_tail(folder, cancel)
    flip(*place_of(folder, "log-*", 7777))


def cancellable_ids(broker):
    """Cancels every schedule, and gives the ids of those that were pending."""
    pending = []
    with channel_to(broker) as channel:
        channel.confirm_delivery()
        for number in range(201):
            try:
                properties = pika.BasicProperties(headers=CANCEL.headers(number))
                channel.basic_publish("later", "keyed", b"", properties, mandatory=True)
                pending.append(number)
            except pika.exceptions.UnroutableError:
                pass
    return pending


@pytest.mark.parametrize("where", ["run", "log"])
def test_a_lost_cancel_brings_nothing_back_unless_the_operator_says_so(start, tmp_path, where):
    folder = tmp_path / "data"
    schedules_whose_cancels_are_damaged(start, folder, where)
    undecided = run_duemq("repair", "--data-dir", folder, "--into", tmp_path / "repaired")
    assert undecided.returncode == 1 and "--doubtful set-aside" in undecided.stdout

    broker, _ = repaired(start, folder, "--doubtful", "set-aside")

    aside, pending = everything_in(broker, UNDELIVERABLE), cancellable_ids(broker)
    assert {it.headers["x-undeliverable"]["reason"] for it in aside} == {"in_doubt"}
    assert [it.headers["x-scheduled"]["id"] for it in aside] == [str(number) for number in numbers(aside)]
    assert set(range(0, 100, 2)) <= set(numbers(aside))
    assert sorted(numbers(aside) + pending) == [*range(100), *([200] if where == "log" else [])]

    broker.kill()
    shutil.rmtree(tmp_path / "repaired")
    broker, report = repaired(start, folder, "--doubtful", "keep")
    assert f"{len(aside)} of the readable may have been cancelled" in report
    assert cancellable_ids(broker)[:100] == list(range(100))


def test_cancels_that_are_whole_still_hold_in_a_damaged_run(start, tmp_path):
    folder, broker = tmp_path / "data", start()
    declare(broker, keyed(HOUR))
    publish(broker, keyed(HOUR), range(200), SIZE)
    broker.stop()
    broker = start()
    publish(broker, CANCEL, range(0, 200, 2))
    broker.stop()
    flip(*place_of(folder, "*.run", 101))

    broker, report = repaired(start, folder)

    pending = cancellable_ids(broker)
    assert set(pending) <= set(range(1, 200, 2)) - {101}
    assert len(pending) == 100 - reported(report, "known to be lost") >= 90


def test_timers_that_fired_from_a_lost_run_are_counted_as_lost(start, tmp_path):
    folder, broker = tmp_path / "data", start()
    declare(broker, delayed(2000))
    publish(broker, delayed(2000), range(50))
    broker.stop()

    def let_them_fire(broker):
        wait_until(lambda: count(broker, "delayed") == 50, "the timers have fired")
        publish(broker, plain("delayed"), [50])

    killed_with_a_log_tail(folder, let_them_fire)
    for run in folder.glob("*.run"):
        run.unlink()

    broker, report = repaired(start, folder)

    assert numbers(everything_in(broker, "delayed")) == [50]
    assert reported(report, "known to be lost") == 50


@pytest.mark.parametrize("is_run_lost", [False, True])
def test_dead_letters_whose_bodies_are_only_in_a_run_are_saved_or_counted_as_lost(start, tmp_path, is_run_lost):
    folder, broker, route = tmp_path / "data", start(), expiring(2000)
    declare(broker, route)
    publish(broker, route, range(100), 3000)
    broker.stop()

    def let_them_expire(broker):
        wait_until(lambda: count(broker, route.queue) == 100, "the messages have expired")
        publish(broker, plain(route.queue), [100])

    killed_with_a_log_tail(folder, let_them_expire)
    for run in folder.glob("*.run") if is_run_lost else []:
        run.unlink()

    broker, report = repaired(start, folder)

    # Unless the disk is quick, the log repeats the first bodies.
    lost = reported(report, "known to be lost") if is_run_lost else 0
    assert numbers(everything_in(broker, route.queue)) == [*range(100 - lost), 100]
    assert (lost > 0) == is_run_lost


def test_large_bodies_that_moved_after_a_lost_batch_are_saved_or_counted_as_lost(start, tmp_path):
    folder, broker, route = tmp_path / "data", start(), expiring(1)
    declare(broker, plain(), route, keyed(1))
    broker.stop()

    def move_them(broker):
        publish(broker, plain(), [7777])
        publish(broker, route, range(100), 3000)
        publish(broker, keyed(1), [100], 3000)
        wait_until(lambda: (count(broker, route.queue), count(broker, "keyed")) == (100, 1), "the messages have moved")
        publish(broker, keyed(HOUR), [100], 3000)
        with channel_to(broker) as channel:
            channel.queue_delete(route.key)

    killed_with_a_log_tail(folder, move_them)
    flip(*place_of(folder, "log-*", 7777))

    broker, report = repaired(start, folder, "--doubtful", "keep")

    assert numbers(everything_in(broker, "keyed")) == [100]
    assert 0 < reported(report, "known to be lost") == 100 - len(everything_in(broker, route.queue))


def test_a_folder_in_use_or_a_wrong_path_is_refused(start, folder):
    assert "exists already" in run_duemq("repair", "--data-dir", folder, "--into", folder).stdout
    assert "No such file" in run_duemq("check", "--data-dir", folder / "typo").stdout and not (folder / "typo").exists()
    start(folder)
    assert "in use" in run_duemq("check", "--data-dir", folder).stdout


def test_a_newer_format_is_refused_and_left_alone(start, folder):
    for name in ["manifest", "manifest-copy"]:
        with (folder / name).open("r+b") as manifest:
            manifest.seek(8)
            manifest.write(struct.pack("<I", 999))
    before, broker = digest(folder), start(folder)
    assert broker.exit_code() == 1
    for output in [broker.log(), run_duemq("check", "--data-dir", folder).stdout]:
        assert "format version 999" in output and "use a newer DueMQ" in output
    assert digest(folder) == before


def test_damage_anywhere_in_a_run_with_ids_and_their_history_can_be_repaired(start, tmp_path):
    broker = start(whole := tmp_path / "whole")
    declare(broker, keyed(HOUR))
    publish(broker, keyed(HOUR), range(400), 16)
    publish(broker, CANCEL, range(300), 16)
    broker.stop()
    [run] = whole.glob("*.run")
    for offset in range(10, run.stat().st_size, run.stat().st_size // 20):
        folder = Path(shutil.copytree(whole, tmp_path / str(offset), ignore=shutil.ignore_patterns("*.sock")))
        flip(folder / run.name, offset)
        repair = run_duemq("repair", "--data-dir", folder, "--into", folder.with_suffix(".repaired"))
        assert repair.returncode == 0, repair.stdout
