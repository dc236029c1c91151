# ruby sidekiq_jobs.rb add: Sidekiq's program, as __init__.py describes it. Workers require it too.
require "sidekiq"

DELAYS_S = { "delayed" => 1, "postponed" => 3600 }.freeze

def kind_of(name)
  name.partition("-").first
end

class Job
  include Sidekiq::Worker
  sidekiq_retry_in { 1 }

  def perform(name)
    is_retry = File.read(ENV["JOURNAL"]).include?("started #{name}\n")
    note("started", name)
    raise "the first attempt fails" if kind_of(name) == "flaky" && !is_retry

    sleep 0.05 while kind_of(name) == "held" && !File.exist?(ENV["GATE"])
    note("finished", name)
  end

  def note(event, name)
    File.write(ENV["JOURNAL"], "#{event} #{name}\n", mode: "a")
  end
end

if $PROGRAM_NAME == __FILE__
  $stdout.sync = true
  $stdin.each_line(chomp: true) do |name|
    delay_s = DELAYS_S[kind_of(name)]
    delay_s ? Job.perform_in(delay_s, name) : Job.perform_async(name)
    puts name
  end
end
