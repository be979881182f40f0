"""Every access log of AWS's gives its times and statuses. The lines are made up."""

import json

import pytest

from surestep_reference.incident.logs import read_log

TIME, CLF = "2030-03-01T10:00:07", "01/Mar/2030:10:00:07 +0000"
CLIENT, REQUEST = "192.0.2.9:4100", '"GET http://shop.example:80/ERROR HTTP/1.1" "curl/8" - -'
FIELDS = "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status"
EDGE = "2030-03-01\t10:00:07\tOSL50-P1\t404\t192.0.2.9\tGET\td1.cloudfront.net\t/ERROR\t$STATUS"
OBJECT = f"0a1b shop-files [{CLF}] 192.0.2.9 - 7F00AA"
# $STATUS is the client's. Any other three digits are there to be mistaken for it.
LINES = {
    "classic": f"{TIME}.120000Z shop {CLIENT} 10.0.0.4:80 0.1 0.2 0.1 $STATUS 201 0 404 {REQUEST}",
    "classic, no backend": f"{TIME}.120000Z shop {CLIENT} - -1 -1 -1 $STATUS 0 0 0 {REQUEST}",
    "application": f"h2 {TIME}.120000Z app/shop/5d {CLIENT} - -1 -1 -1 $STATUS - 100 404 {REQUEST}",
    "cloudfront, no header": EDGE,
    "cloudfront json": json.dumps(dict(zip(FIELDS.split(), EDGE.split(), strict=True))),
    "s3": f'{OBJECT} REST.GET.OBJECT a.txt "GET /a"b.txt HTTP/1.1" $STATUS - 404 404 9 - "-" "cli"',
    "s3 copy": f"{OBJECT} REST.COPY.OBJECT_GET a.txt - $STATUS - - 404 - - - - -",
    "rest clf": f'192.0.2.9 - - [{CLF}]"GET /orders HTTP/1.1" $STATUS 404 id-1 id-2',
    "http clf": f'192.0.2.9 - - [{CLF}] "GET GET /orders HTTP/1.1" $STATUS 404 id-1',
    "rest csv": f"192.0.2.9,-,-,{CLF},GET,/orders,HTTP/1.1,$STATUS,404,id-1",
    "http csv": f"192.0.2.9,{CLF},GET,GET /orders,HTTP/1.1,$STATUS,404,id-1",
    "websocket csv": f"192.0.2.9,-,-,{CLF},MESSAGE,$default,Ab3dEf=,$STATUS,id-1",
    "gateway json": json.dumps({"requestTime": CLF, "httpMethod": "GET", "status": "$STATUS"}),
    "gateway xml": f'<request id="1"> <requestTime>{CLF}</requestTime> <status>$STATUS</status>',
}


def read(text):
    records = list(read_log(text.encode()))
    assert [record for record in records if record.keys() & {"level", "not_understood"}] == []
    return [(record.get("time"), record.get("status")) for record in records]


@pytest.mark.parametrize("form", LINES)
def test_each_line_has_its_time_and_status_as_a_file_or_as_events(form):
    lines = [LINES[form].replace("$STATUS", status) for status in ("200", "503", "-")]
    events = [{"timestamp": 1898589607000, "message": line} for line in lines]

    assert read("\n".join(lines)) == [(TIME, 200), (TIME, 503), (TIME, None)]
    assert read(json.dumps({"events": events})) == read("\n".join(lines))


def test_a_network_load_balancers_line_has_a_time_and_no_status():
    line = f"tls 2.0 {TIME} net/shop/5d 9e {CLIENT} 10.0.0.4:443 500 200 404 503 - - - - tlsv13"

    assert read(line) == [(TIME, None)]


def test_cloudfronts_files_are_read_by_their_own_headers_when_put_together():
    first = f"#Version: 1.0\n#Fields: {FIELDS}\n{EDGE.replace('$STATUS', '000')}\n"
    second = "#Version: 1.0\n#Fields: sc-status timestamp(ms)\n502\t1898589607000\n"

    assert read(first + second) == [(TIME, 0), (TIME, 502)]
    whole, cut = read_log(f"{first}2030-03-01\t10:0".encode())
    assert (whole["json"]["cs-uri-stem"], cut["not_understood"]) == ("/ERROR", True)


def test_the_status_of_something_else_is_no_http_status():
    assert read(json.dumps({"time": f"{TIME}Z", "job": "export", "status": 200})) == [(TIME, None)]
