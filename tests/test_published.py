from benchmarks import publish


def test_the_page_of_results_shows_the_committed_tables():
    page = publish.PAGE.read_text()
    assert {name for _, name, _ in publish.TABLE.findall(page)} == {path.stem for path in publish.FOLDER.glob("*.png")}
    assert page == publish.page_with_tables()
