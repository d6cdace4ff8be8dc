"""Parses admin pages and submits their forms as a browser without JavaScript would."""

import re
from html.parser import HTMLParser


class HtmlPage(HTMLParser):
    def __init__(self, client, response):
        super().__init__()
        self.client, self.response, self.status = client, response, response.status_code
        self.html = response.content.decode()
        self.forms, self.links, self._text_parts, self._current_element = [], [], [], None
        self.feed(self.html)
        self.text = " ".join("".join(self._text_parts).split())

    def handle_starttag(self, tag, attributes):
        attrs = dict(attributes)
        self._text_parts.append("" if tag in ("span", "strong", "time", "a") else " ")
        if tag == "a":
            self.links.append(attrs["href"])
        if tag == "form":
            self.forms.append({"action": attrs.get("action"), "values": {}, "buttons": []})
        if not self.forms or "form" in attrs or "disabled" in attrs:
            return
        values, name, input_type = self.forms[-1]["values"], attrs.get("name"), attrs.get("type")
        if tag == "button":
            self._current_element = {"name": name, "value": attrs.get("value", ""), "text": ""}
            self.forms[-1]["buttons"].append(self._current_element)
        elif tag in ("textarea", "select"):
            self._current_element = {"name": name, "text": ""}
        elif (
            tag == "option"
            and self._current_element
            and ("selected" in attrs or self._current_element["name"] not in values)
        ):
            values[self._current_element["name"]] = [attrs["value"]]
        elif (
            tag == "input" and input_type != "file" and (input_type not in ("checkbox", "radio") or "checked" in attrs)
        ):
            values.setdefault(name, []).append(
                re.sub(r"[\r\n]", "", attrs.get("value", "on" * (input_type == "checkbox")))
            )

    def handle_data(self, data):
        self._text_parts.append(data)
        if self._current_element:
            self._current_element["text"] += data

    def handle_endtag(self, tag):
        if tag == "textarea":
            text = re.sub(r"\r\n?|\n", "\r\n", self._current_element["text"]).removeprefix("\r\n")
            self.forms[-1]["values"][self._current_element["name"]] = [text]
        if tag in ("textarea", "select", "button"):
            self._current_element = None

    @property
    def buttons(self):
        return [button["text"].strip() for form in self.forms for button in form["buttons"]]

    @property
    def row_ids(self):
        """The proposal ids in the inbox's list, in order."""
        return re.findall(r'id="item-([0-9a-f-]+)"', self.html)

    def get_field_value(self, name):
        return next(form["values"][name][0] for form in self.forms[::-1] if name in form["values"])

    def press_button(self, label, fields=None, **extra_fields):
        """Submit with the last button whose text starts with `label`: the detail pane's follow the list's."""
        *_, (form, button) = (
            (form, button) for form in self.forms for button in form["buttons"] if button["text"].startswith(label)
        )
        data = {**form["values"], **(fields or {}), **extra_fields}
        if button["name"]:
            data[button["name"]] = button["value"]
        current_path = self.response.wsgi_request.get_full_path()
        return HtmlPage(self.client, self.client.post(form["action"] or current_path, data, follow=True))


class AdminPages:
    """Opens admin pages as the users of an `ApiTestClient`."""

    def __init__(self, api):
        self.api = api

    def open_page(self, username="mei", path="", **headers):
        client = self.api.create_admin_client(username)
        client.handler.enforce_csrf_checks = True
        return HtmlPage(client, client.get(f"/admin/{path}", follow=True, headers=headers))

    def open_detail(self, proposal, username="mei", page=""):
        return self.open_page(username, f"proposals/{proposal['id']}/{page}")

    def open_editor(self, proposal, username="mei"):
        return self.open_detail(proposal, username, "edit/")
