import io

from lxml import etree

sheet = etree.XSLT(
    etree.XML(
        '<stylesheet version="1.0" xmlns="http://www.w3.org/1999/XSL/Transform">'
        '<output encoding="UTF-8"/><template match="/"><copy-of select="."/></template></stylesheet>'
    )
)
source = etree.XML("<list>" + "<item>x</item>" * 100 + "</list>")

for i in range(20000):
    sheet(source).write_output(io.BytesIO())
