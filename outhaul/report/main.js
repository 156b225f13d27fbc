
async function readFacts() {
  const text = atob(byId("facts").textContent), packed = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) packed[place] = text.charCodeAt(place);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function coreSeconds({ attempts }, indexes) {
  const { start, end, cores } = attempts;
  return indexes.reduce((sum, index) => sum + (end[index] - start[index]) * cores[index], 0);
}

function showSummary(facts) {
  const { jobs, attempts, machines, cost, budget } = facts;
  const started = new Date(facts.created * 1000).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
  byId("state").append(badge(facts.state, facts.state + (facts.note ? `: ${facts.note}` : "")));
  byId("about").textContent = `Started ${started}. Results are in ${facts.results}`;
  const states = [...grouped(jobs.id.length, (job) => (jobs.reused[job] ? "reused" : jobs.state[job]))];
  const counts = states.flatMap(([state, own]) => [badge(state, `${digits(own.length)} ${state}`), "\u2003"]);
  const tile = (title, value, ...detail) =>
    make("div", "tile", make("span", "hint", title), make("b", "", value), make("span", "hint", ...detail));
  const work = coreSeconds(facts, attempts.job.map((_, index) => index));
  const basis = cost === null ? "no price_per_hour is set" : budget ? `of a budget of ${money(budget)}` : "estimated";
  byId("tiles").append(
    tile("Jobs", digits(jobs.id.length), ...counts),
    tile("Elapsed", duration(facts.seconds), `${duration(work)} of core time`),
    tile("Machines", digits(machines.length), `${facts.target}, ${count(attempts.job.length, "attempt")}`),
    tile("Cost", cost === null ? "–" : money(cost), basis),
  );
  document.querySelector("footer").textContent = `Made by Outhaul ${facts.version}`;
}

function showFailures({ failures }, table) {
  byId("failures").hidden = !failures.length;
  for (const { state, reason, jobs, examples, stderr_tail: tail } of failures) {
    const button = make("button", "", "Show in the table"), more = jobs - examples.length;
    const detail = withoutColours(reason.slice(firstLine(reason).length + 1) || tail);
    button.onclick = () => table.only(state, firstLine(reason));
    byId("failures").append(make("div", "entry",
      button,
      make("h3", "", badge(state, `${count(jobs, "job")} ${state}: ${firstLine(reason)}`)),
      make("p", "hint", examples.join(", ") + (more ? ` and ${digits(more)} more` : "")),
      detail && make("pre", "", detail),
    ));
  }
}

function showMachines(facts) {
  const { attempts, machines } = facts;
  const onMachine = grouped(attempts.job.length, (index) => attempts.machine[index]);
  const table = byId("machines").querySelector("table");
  const add = (tag, cells) => table.append(make("tr", "", ...cells.map((cell) => make(tag, "", cell))));
  // Only a run with several targets names them.
  const several = (cell) => (machines.some(({ target }) => target) ? [cell] : []);
  add("th", ["Machine", ...several("Target"), "Address", "State", "Lifetime", "Attempts", "Cores busy", "Cost", "Note"]);
  for (const { id, target, address, state, note, cost, cores, start, end } of machines) {
    const own = onMachine.get(id) ?? [], share = coreSeconds(facts, own) / (cores * (end - start));
    const busy = Number.isFinite(share) ? `${Math.round(100 * Math.min(share, 1))}% of ${cores}` : "–";
    const spent = cost === null ? "–" : money(cost);
    const use = [duration(end - start), digits(own.length), busy, spent];
    add("td", [id, ...several(target), address, badge(state), ...use, note ?? ""]);
  }
  byId("machines").hidden = !machines.length;
}

function showJob(facts, job) {
  const { jobs, attempts } = facts, reason = jobs.reason[job];
  byId("job").replaceChildren(
    make("h2", "", jobs.id[job]),
    make("p", "", badge(jobs.state[job], jobs.state[job] + (reason && `: ${firstLine(reason)}`))),
    make("p", "hint", parametersOf(facts, job).join(", ")),
  );
  attempts.job.forEach((owner, index) => {
    if (owner !== job) return;
    const outcome = attempts.outcome[index], tail = withoutColours(attempts.stderr[index]);
    byId("job").append(make("div", "entry",
      badge(outcome, `Attempt ${attempts.number[index]}: ${attempts.reason[index] || outcomeName(outcome)}`),
      make("p", "hint", attemptUse(attempts, index)),
      tail && make("pre", "", tail),
    ));
  });
  byId("tip").hidden = true;
  document.querySelector("dialog").showModal();
}

readFacts().then((facts) => {
  const open = (job) => showJob(facts, job);
  document.querySelector("main").hidden = false;
  showSummary(facts);
  showUsage(facts);
  showMachines(facts);
  const timeline = new Timeline(facts, open);
  showFailures(facts, new JobTable(facts, open, (matches) => timeline.highlight(matches)));
  timeline.draw();
});
