"""Signs in to the console without a browser."""

import re

import requests


def signed_in(root, credential):
    browser = requests.Session()
    client_id, secret = credential.split(":")
    (token,) = re.findall('name="form-token" value="(.*?)"', browser.get(root).text)
    browser.post(f"{root}/sign-in", {"client-id": client_id, "secret": secret, "form-token": token})
    return browser
