"""Headless Chromium, from the PATH, that downloads nothing and calls nobody."""

import os
import shutil

import pytest
from selenium import webdriver

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1000"
)

needs_chromium = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")),
    reason="chromium and chromedriver are not on the PATH",
)


def chromium(directory):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [*FLAGS.split(), f"--user-data-dir={directory / 'chromium'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # it does not start as root otherwise
    for flag in flags:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def text_of(browser, part):
    return browser.execute_script("return document.querySelector(arguments[0]).innerText", part)
