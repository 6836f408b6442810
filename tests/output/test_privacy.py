"""Names and credentials stay out of what gets published."""

import getpass
import re
import socket
import subprocess
import sys
import time
import zipfile

import pytest

from leakmatrix.output.redaction.redactor import Redactor
from support import LEAKING

# Put together here, so that scanners do not take this file for a leak.
TOKEN = "ghp_" + "a1B2" * 9
SCRIPT = f"""
'''By alicew. See /home/bob.smith/notes.'''
import os, socket, sys
TOKEN = "{TOKEN}"
API_KEY = "plain-value-77"
URL = "https://carol:hunter2secret@packages.example.invalid/simple"
{LEAKING}
print(dict(os.environ).get("SERVICE_PASSWORD"), os.environ["UV_DEFAULT_INDEX"], sys.argv, flush=True)
raise OSError(f"{{os.path.expanduser('~/data')}} of {{os.environ['USER']}} on host={{socket.gethostname()}}")
"""


def test_nothing_private_is_in_the_report_or_the_bundle(isolated, index):
    index.password = "index-pass-123"
    index.add("sample", "1.0")
    home = isolated.folder / "people/alicew"
    home.mkdir(parents=True)
    address = index.url.replace("//", f"//user:{index.password}@")
    private = {
        "HOME": str(home),
        "PWD": str(isolated.folder),
        "USER": "alicew",
        "UV_DEFAULT_INDEX": address,
        "SERVICE_PASSWORD": "swordfish99",
    }
    before, isolated.variables = isolated.variables, isolated.variables | private
    script = isolated.script(SCRIPT, "people/alicew/alicew_train.py")
    targets = "--on=sample==1.0", f"--on={home}/python"
    (home / "python").symlink_to(sys.executable)
    isolated("run", script, *targets, "--explain", "--out=run", "--", "--token", "argument-secret", status=3)
    first = (isolated.folder / "run/report.html").read_bytes()

    # Someone else may be the one who files it.
    isolated.variables = before
    warnings = isolated("issue", "run", "--out=bundle").stderr
    with zipfile.ZipFile(isolated.folder / "bundle.zip") as archive:
        published = {name: name.encode() + archive.read(name) for name in archive.namelist()} | {"run": first}
    words = ["alicew", "bob.smith", str(home), TOKEN, "plain-value-77", "hunter2", "carol", index.password]
    words += ["swordfish99", "argument-secret"]
    if Redactor([{"hosts": [socket.gethostname()]}], [], []).text(socket.gethostname()) == "HOST":
        words.append(f"host={socket.gethostname()}")
    assert [(name, word) for name, text in published.items() for word in words if word.encode() in text] == []
    assert all(b"~/data of USER on" in published[name] for name in ("run", "issue.md"))
    assert "Private text was replaced in repro.py" in warnings
    shown = subprocess.run([sys.executable, "bundle/repro.py"], cwd=isolated.folder, capture_output=True)
    assert b"step 200:" in shown.stdout


def test_a_forecasts_reason_is_worded_after_redaction(cli):
    source = """
        import collections
        SIZE = 100_000
        if SIZE < 1000:
            raise ValueError("/home/quentin/x")
        ring = collections.deque(maxlen=SIZE)
        for step in range(200):
            ring.append(b"x" * 20_000)
    """
    cell = cli.cell(cli.script(source), "--capacity=SIZE", "--out=run")
    assert "ValueError: ~/x" in cell["reason"]
    assert "/home/quentin/x" in (cli.folder / "run/cells" / cell["id"] / "cell.json").read_text()
    cli("issue", "run", "--out=bundle")
    for name in ("bundle/issue.md", "bundle/summary.json", "bundle/report.html", "run/report.html"):
        text = (cli.folder / name).read_text().replace("\\", "")
        assert ("failed: The script raised ValueError: ~/x" in text, "quentin" in text) == (True, False)


def redactor(kept=()):
    return Redactor(
        [{"users": ["dana", "root"], "hosts": ["gpu07.lab.example"], "homes": ["/srv/dana"]}], [], kept
    )


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/srv/dana/run and /Users/eve/x and /root/y", "~/run and ~/x and ~/y"),
        (r"C:\Users\eve\x", r"~\x"),
        ("dana@gpu07.lab.example, gpu07, dana_runs", "USER@HOST, HOST, USER_runs"),
        (
            "https://me:p%40ss@a.example/simple?token=abc&x=1",
            "https://REDACTED@a.example/simple?token=REDACTED&x=1",
        ),
        (r"C:\Users\Eve Q Smith\x", r"~\x"),
        ("https://me:p/s@s@a.example/x", "https://REDACTED@a.example/x"),
        ("http://a.example:80/@scope", "http://a.example:80/@scope"),
        ("Authorization: Bearer abcdef0123456789", "Authorization: Bearer REDACTED"),
        ("password=letmein99 next", "password=REDACTED next"),
        ("the root of mundane danae, max_tokens=100000", "the root of mundane danae, max_tokens=100000"),
    ],
)
def test_text(text, public):
    assert redactor().text(text) == public


@pytest.mark.parametrize(
    "before",
    [
        "-I",
        "gcc -isystem",
        "-Wl,-rpath,",
        "file://",
        "a:",
        r"line\n",
        "\x1b[1;31m",
        "%20",
        "wait...",
        "../..",
        "2>",
    ],
)
@pytest.mark.parametrize("home", ["/home/eve", "/Users/eve", "/srv/dana", "/root", r"C:\\Users\\eve"])
def test_a_home_folder_that_is_glued_to_text(before, home):
    public = redactor().text(f"{before}{home}/x")
    assert (public[-3:], re.findall("eve|dana|srv|root", public)) == ("~/x", [])


@pytest.mark.parametrize(
    ("text", "public"),
    [
        (r"\/home\/eve\/x %2Fhome%2Feve%2Fx c:\users\eve\x ~eve/x", r"~\/x ~%2Fx ~\x ~/x"),
        ("/home/users/eve/x /home2/eve/x /home/j\udcfcrgen/x", "~/x ~/x ~/x"),
        ("/nfs/home/eve/x in/home/eve/x", "/nfs/home/USER/x in/home/USER/x"),
        ("in/srv/dana/x /SRV/Dana/x", "in~/x ~/x"),
        ("Dana DANA GPU07 DanaRuns myDana dana2 -udana", "USER USER HOST USERRuns myUSER USER2 -uUSER"),
        ("\x1b[31mdana", "\x1b[31mUSER"),
    ],
)
def test_other_spellings(text, public):
    assert redactor().text(text) == public


def test_a_short_name_leaves_a_lock_as_it_is():
    lock = "a==1 --hash=sha256:ada9abba3"
    assert Redactor([{"users": ["sha", "ada", "abba"]}], [], []).text(lock) == lock


RANDOM = "Zq7x" * 9


@pytest.mark.parametrize(
    "form",
    [
        "https://hooks.slack.com/services/T0AAAAAAA/B0AAAAAAA/{}",
        "Max retries exceeded with url: /services/T0AAAAAAA/B0AAAAAAA/{} (Caused by",
        r"https:\/\/hooks.slack.com\/triggers\/{}",
        "https://discord.com/api/webhooks/123456789012345678/a-b_{}",
        "https://a.webhook.office.com/webhookb2/1-2@3-4/IncomingWebhook/{}/5",
        "https://chat.googleapis.com/v1/spaces/A/messages?key={0}&token={0}",
        "https://api.telegram.org/bot123456789:AA{}/sendMessage",
        "https://chat.example/hooks/{}",
        "https://open.feishu.cn/open-apis/bot/v2/hook/{}",
        "https://hc-ping.com/{}",
        "ALERT_WEBHOOK_URL=https://a.example/{}",
        "Cookie: a=1; session={}",
        "curl -u me:{} a.example",
        "AccountName=a;AccountKey=a/b{}==;",
        "MYSQL_PWD={}",
        "credentials=/{}",
        *(
            f"{prefix}{{}}"
            for prefix in [
                "-tghp_",
                r"a\nhf_",
                "%20sk-",
                "npm_",
                "sk_live_",
                "glrt-",
                "xapp-1-",
                "ya29.",
                "dapi",
                "gsk_",
                "hvs.",
            ]
        ),
    ],
)
def test_webhooks_and_tokens(form):
    text = form.format(RANDOM)
    assert "Zq7x" not in redactor().text(text) + redactor().code(f"send(r'{text}')")


@pytest.mark.parametrize("unit", ["eyJ", "/home/a", "token='a1234567'\n"])
def test_long_repeated_text_is_redacted_in_seconds(unit):
    start = time.process_time()
    redactor().code(unit * (100_000 // len(unit)))
    assert time.process_time() - start < 5


def test_a_folder_is_no_password(cli):
    data = cli.script("200", "data/steps.txt")
    cli.variables |= dict.fromkeys(["PWD", "OLD_PWD", "APP_CREDENTIALS"], str(cli.folder))
    source = f"import os\nPWD = '{cli.folder}'\nprint('PWD=' + os.getenv('PWD', '{cli.folder}'))\n"
    cell = cli.cell(cli.script(f"{source}open('{cli.folder / data}')\n{LEAKING}"))
    assert cli.stored(cell, "trial-1.log").read_text() == f"PWD={cli.folder}\n"
    cli("issue", "results/latest", "--out=bundle", f"--keep={getpass.getuser()}")
    shown = subprocess.run([sys.executable, "repro.py"], cwd=cli.folder / "bundle", capture_output=True)
    assert b"step 200:" in shown.stdout
    assert "REDACTED" not in (cli.folder / "bundle/repro.py").read_text()


@pytest.mark.parametrize(
    "line",
    [
        'os.environ.setdefault("HF_TOKEN", "{}")',
        'os.getenv("DB_PASSWORD","{}")',
        'parser.add_argument("--api-key", type=str, default="{}")',
        'API_KEY = """{}"""',
        'SECRET_KEY = (\n    "{}"\n)',
        'DB_PASS = "{}"',
        'wandb.login(key="{}")',
        'get(url, auth=("me", "{}"))',
        'connect("Uid=a;Pwd={};")',
        'run("train --wandb-key {}")',
    ],
)
def test_a_secret_in_code(line):
    assert redactor().code(line.format("s3cretValue9")) == line.format("REDACTED")


@pytest.mark.parametrize(
    "line",
    [
        'run("train --n-token 50000 --mask-token MASK")',
        'kinds = {"token": "word", "secret": "none"}',
        'sort(rows, key="layer_10_weights")',
        'columns = ["token", "frequency"]',
        'credentials = "%s:%s" % pair; get(f"https://{user}:{typed}@a.example/?key={key}")',
        'print("password=" + typed + "!", "token: ", token, "!")',
        'open("templates/home/index.html"), open("/var/lib/root/x")',
        'get("https://a.example/home/news"), get("https://a.example/docs/hooks/usage")',
        'load("torch/utils/hooks/forward_pre_hooks.py")',
        'npm_install_all_the_packages_v2 = "task-with-a-rather-long-name"',
    ],
)
def test_what_only_looks_like_one(line):
    assert redactor().code(line) == line


def test_code_keeps_its_names_and_its_lines():
    source = "dana = 'dana'\ntoken = next(tokens)\npad_token = '<pad>'\nprint(f'{dana} /srv/dana')  # dana\n"
    public = "dana = 'USER'\ntoken = next(tokens)\npad_token = '<pad>'\nprint(f'{dana} ~')  # USER\n"
    assert (redactor().code(source), redactor().names_in(public)) == (public, ["dana"])
    assert redactor(kept=["dana"]).code("mode = 'dana'") == "mode = 'dana'"


def test_a_reason_is_redacted_in_the_runs_own_summary(cli):
    cli.variables["HOME"] = str(cli.folder / "home/marguerite")
    cell = cli.cell(cli.script("import os\nraise OSError(os.environ['HOME'] + '/data')"), status=3)
    assert "OSError: ~/data" in cell["reason"]
