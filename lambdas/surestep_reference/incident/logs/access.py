"""The layouts of access logs: those of web servers, and of AWS's services."""

_CLF_TIME = r"(?P<time>\d\d/\w{3}/\d{4}:[\d:]{8}[^],<]*)"
_ISO_TIME = r"(?P<time>\d{4}-\d\d-\d\dT\S+)"
# A hyphen stands for no HTTP answer, as on a TCP listener.
_STATUS = r"(?:(?P<status>\d{3})|-)(?![^\s,<])"

LAYOUTS = (
    # Web servers' Common Log Format. API Gateway's may have no space after the time.
    rf'(?:\S+ ){{3,4}}\[{_CLF_TIME}\] ?"(?:[^"\\]|\\.)*" {_STATUS}',
    # An Application Load Balancer. The status is the one that the client got, not the target's.
    rf"(?:https?|h2|grpcs|wss?) {_ISO_TIME} app/(?:\S+ ){{6}}{_STATUS}",
    # A Classic Load Balancer: its name, the client, the backend and three durations.
    rf"{_ISO_TIME} \S+ \S+:\d+ \S+ (?:-?[\d.]+ ){{3}}{_STATUS}",
    # A Network Load Balancer, which sees no HTTP.
    rf"tls \d\.\d {_ISO_TIME} net/",
    # S3. What it does by itself, such as expiring an object, has no request to quote.
    rf'\S+ \S+ \[{_CLF_TIME}\] (?:\S+ ){{3}}[A-Z0-9]+\.\S+ \S+ (?:".*?"|-) {_STATUS}',
    # CloudFront's usual columns, in lines that have lost their header.
    rf"(?P<utc>[\d-]{{10}}\t[\d:]{{8}})\t[A-Z]{{3}}\S*\t\d+\t(?:\S+\t){{4}}{_STATUS}",
    # API Gateway's CSV: the method, the route, and the protocol before the status or after it.
    rf"(?:[^\s,]*,){{1,6}}{_CLF_TIME},[A-Z-]+,[^,]*,(?:[^,]{{4,}},|-,)?{_STATUS}",
    # API Gateway's XML.
    rf"<request id=(?=.*?<requestTime>{_CLF_TIME})(?:.*?<status>{_STATUS})?",
)
