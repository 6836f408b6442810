"""The shapes of tokens and of webhooks' addresses. Many are from the rules of gitleaks."""

from leakmatrix.output.redaction.names import START

# Hardly any word holds these, so they count whatever stands before them.
DISTINCT = (
    r"gh[pousr]_\w{20,}",
    r"github_pat_\w{20,}",
    r"gl(?:pat|dt|rt|ptt|cbt|ft|ffct|imt|oas|soat|agent)-[\w-]{16,}(?:\.[\w-]+)*",
    r"(?:xox[a-z](?:\.xox[a-z])?|xapp)-[\w-]{10,}",
    r"(?:A[KSB]IA|ACCA)[A-Z0-9]{16}(?![A-Z0-9])",
    r"(?:AIza|GOCSPX-|ya29\.|ATATT3|HRKU-|PMAK-|AGE-SECRET-KEY-|sha256~|sq0atp-|wandb_v1_)[\w.=-]{22,}",
    r"eyJ[\w-]{8,500}+\.[\w-]{8,}\.[\w-]*",
)
# Each is followed by a long run of letters and digits, which a variable's name hardly is.
PREFIXES = """
hf_ api_org_ npm_ r8_ gsk_ xai- pplx- nvapi- tvly- lsv2_pt_ lsv2_sk_ pcsk_ dapi pnu_ pul- ntn_ lin_api_ whsec_
sk_live_ sk_test_ rk_live_ rk_test_ dop_v1_ doo_v1_ dor_v1_ shpat_ shpca_ shppa_ shpss_ glsa_ glc_ sntrys_
sntryu_ ops_eyJ rubygems_ xkeysib- sgp_ sbp_ dp.pt. dp.st. AKCp ABSK LTAI"""
AT_A_WORDS_START = (
    rf"(?:{'|'.join(PREFIXES.replace('.', '[.]').split())})[A-Za-z0-9]{{20}}[\w+=-]*",
    r"(?:sk|pypi|nvapi)-[\w-]{20,}",
    r"(?:hv[sb]\.|dckr_pat_|pscale_(?:tkn|pw|oauth)_)[\w-]{24,}",
    r"SG\.[\w-]{20,}\.[\w-]{20,}",
    r"SK[0-9a-f]{32}",
    # Microsoft Entra, a Discord bot and a Telegram bot.
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}",
    r"[MNO][\w-]{23,27}\.[\w-]{6}\.(?=[\w-]{0,40}\d)[\w-]{27,}",
    r"(?:(?<=/bot)|(?:bot)?)\d{6,12}:A[\w-]{30,}",
)
TOKENS = (rf"(?P<secret>{'|'.join(DISTINCT)})", rf"(?:{START})(?P<secret>{'|'.join(AT_A_WORDS_START)})")

# Whoever knows the path can post there.
PATH = r"(?P<secret>(?:[\w@%+=:~-]|\\?/|\.(?=\w)){6,})"
HOSTS = (
    r"(?:web)?hooks?\.[\w.-]{1,60}\.[a-z]{2,6}|webhook\.site|hc-ping\.com|ntfy\.sh|maker\.ifttt\.com"
    r"|events\.pagerduty\.com|m\.pipedream\.net"
)
HOLDS_AN_ID = r"(?=[\w@/-]{0,200}?(?:(?=[a-z]{0,40}\d)[a-z0-9]{16}|-[0-9a-f]{12}|(?<=/)[a-z]{24}))"
WEBHOOKS = (
    rf"(?i)(?:(?<=[/@.])|(?<!\S)|(?<=['\"=]))(?:{HOSTS})(?::\d+)?\\?/{PATH}",
    # These need no host, since an error from requests names that apart from the path.
    rf"(?i)/(?:incoming[_-]?)?(?:web)?hook(?:s|b2)?/{HOLDS_AN_ID}{PATH}",
    rf"/(?:services|workflows|triggers)/(?=[TE][A-Z0-9]{{6,}}/){PATH}",
)
