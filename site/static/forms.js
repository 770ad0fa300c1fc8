// Takes a prediction's guess and then reveals, and checks an estimate. See exercise_html.py.
(() => {
  // A comma is taken only between thousands: "1,5" may be one and a half, or a slip.
  const NUMBER = /^[+-]?(([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

  function say(form, status, text) {
    Object.assign(form.querySelector("output"), { className: status, textContent: text });
  }

  function onNumber(form, act) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const typed = form.querySelector("input").value.normalize("NFKC").trim();
      const number = NUMBER.test(typed) ? Number(typed.replaceAll(",", "")) : NaN;
      if (Number.isFinite(number)) act(number, typed);
      else say(form, "", "Type a plain number with no unit, such as 2.5, 4,096 or 3e9.");
    });
  }

  for (const form of document.querySelectorAll("form.estimate")) {
    const { answers, terms } = JSON.parse(form.dataset.known);
    onNumber(form, (number, typed) => {
      const known = answers.find(({ target, margin }) => Math.abs(number - target) <= margin);
      const side = number > answers[0].target ? "high" : "low";
      if (known?.passed) say(form, "passed", `✓ Passed. ${known.detail}`);
      else say(form, "failed", `✗ ${known?.detail ?? `${typed} is too ${side}. ${terms}`}`);
    });
  }

  /** The prose after an answer, up to the next cell, section or task. */
  function* discussionOf(cell) {
    for (let next = cell.nextElementSibling; next; next = next.nextElementSibling) {
      if (next.matches(".cell, section") || /^(Predict|Exercise)\b/.test(next.textContent)) return;
      yield next;
    }
  }

  let veiled = [];
  let question;
  for (const each of document.querySelectorAll("form.guess, .tag_veiled, .tag_reveal")) {
    if (each.matches("form")) [question, veiled] = [each, []];
    else if (each.matches(".tag_veiled")) veiled.push(each);
    else prediction(question, each, [...veiled, each, ...discussionOf(each)]);
  }

  /** All that is `waiting` would give away the answer, which is in `cell`. */
  function prediction(form, cell, waiting) {
    waiting.forEach((each) => each.classList.add("waiting"));
    function reveal(said) {
      waiting.forEach((each) => each.classList.remove("waiting"));
      const notes = [...cell.querySelectorAll(".cell_output div:has(> i)")];
      const answer = notes.find((note) => note.textContent.includes("The answer:"));
      answer.querySelector("i").textContent = said;
      say(form, "", `${said} The results are below.`);
    }
    onNumber(form, (_, typed) => reveal(`You guessed ${typed}.`));
    form.querySelector(".skip").addEventListener("click", () => reveal(""));
  }
})();
