"""Using the labelling page."""


def open_page(context, url, image=None):
    page = context.new_page()
    page.goto(url)
    page.wait_for_selector("#picture image")
    if image:
        go_to(page, image)
    return page


def go_to(page, image):
    page.keyboard.type(f"g{image}\n")
    page.wait_for_function("name => view.isReady && view.image.name === name", arg=image)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def rows(page, list_id):
    return page.locator(f"#{list_id} .words").all_text_contents()


def saved(page, folder):
    """`folder`, as soon as the page says that it has saved."""
    page.wait_for_selector("#saving:text-is('Saved')")
    return folder


def point(page, x, y):
    """Where a pixel of the image is in the window, going by where the photo is drawn."""
    width = page.evaluate("() => new Promise(done => requestAnimationFrame(() => done(view.image.size[0])))")
    photo = page.locator("#picture image").bounding_box()
    return photo["x"] + x * photo["width"] / width, photo["y"] + y * photo["width"] / width


def drag(page, start, end):
    page.mouse.move(*point(page, *start))
    page.mouse.down()
    page.mouse.move(*point(page, *end), steps=2)
    page.mouse.up()
