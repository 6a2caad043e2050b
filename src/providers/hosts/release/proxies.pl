#!/usr/bin/perl
# Runs one HAProxy for each balancer of the current release. One that does not load fails alone.
#
#   apply           puts into effect what has changed
#   always          restarts what hangs, undoes edits, retries what has failed, and reloads after an update
#   check           fails unless all of them could start, and starts none
#   ask ID COMMAND  prints a balancer's reply on its stats socket
#
# Beside each ID.cfg, ID.loaded is the file that was last in effect, and ID.failed says why that is
# not ID.cfg, in a line for Mooring's survey.
use strict;
use warnings;
use lib '/var/lib/mooring/current';
use Host;
use Servers;
use Updates;

# `MOST_OLD_PROCESSES` and `RESERVED_KIB` in the Rust code have the same values.
my $MOST_OLD_PROCESSES = 50;
my $RESERVED_KIB = 128 * 1024;
# What the default limit of 10,000 connections adds to a process that had 1,000.
my $DEFAULT_LIMIT_KIB = 1500;
my $STARTS_AT_ONCE = 16;
# This many processes are checked for a package update in each pass, which also spreads the reloads.
my $UPDATES_AT_ONCE = 32;
my $RETRY_SECONDS = 15;
my $UNITS = '/run/systemd/system';
# Each namespace's processes are in a slice of their own.
my $SLICE = "[Unit]\nStopWhenUnneeded=yes\n[Slice]\nCPUWeight=100\nMemoryMax=75%\nTasksMax=75%\n";

# The balancers of the release, by ID. Each part of the file begins with a line
# `#: ID NAMESPACE KIB`.
sub balancers {
    my $path = release() . '/balancers';
    -e $path or die "$path is missing\n";
    my (undef, @parts) = split /^#: (.*)\n/m, slurp($path);
    my %balancers;
    while (my ($heading, $file) = splice @parts, 0, 2) {
        my ($id, $namespace, $kib) = split ' ', $heading;
        $balancers{$id} = {id => $id, namespace => $namespace, kib => $kib, file => $file, path => "$PROXIES/$id"};
    }
    return \%balancers;
}

sub units { map {"mooring-haproxy\@$_.service"} @_ }

# The exit status is ignored, since the caller asks HAProxy itself afterwards.
sub systemctl {
    my ($verb, @ids) = @_;
    system join(' ', "systemctl $verb", units(@ids), '>/dev/null 2>&1') if @ids;
}

sub is_masked {
    my ($unit) = units(@_);
    return grep { -l "$_/$unit" } $UNITS, '/etc/systemd/system';
}

sub spare_kib { (slurp('/proc/meminfo') =~ /^MemAvailable: *(\d+)/m)[0] - $RESERVED_KIB }

sub description { $_[0] =~ /^ *description:? (\S+)/m ? $1 : '' }

sub without_servers { $_[0] =~ s/^    server .*\n//gmr }

sub sockets { $_[0] =~ /^    bind \w+@(\S+)/gm }

sub alert { $_[0] =~ /^\[ALERT\].*? : (.*)/m ? $1 : 'HAProxy does not load its file' }

sub fail {
    my ($balancer, $why) = @_;
    my $state = ask($balancer->{id}, 'show info') ? 'outdated' : 'stopped';
    unlink "$balancer->{path}.failed";
    save("$balancer->{path}.failed", "$state $balancer->{id} $why\n");
}

sub succeed {
    my ($balancer) = @_;
    save("$balancer->{path}.loaded", $balancer->{file});
    unlink "$balancer->{path}.failed";
}

sub update_servers {
    my ($balancer) = @_;
    return Servers::update($balancer->{id}, $balancer->{file}, slurp("$balancer->{path}.loaded"));
}

# During `upgrade.sh`, the earlier HAProxy still serves every balancer, on the same sockets.
sub is_taking_over { -e "$PROXIES/options" }

sub is_replaced { $_[0] =~ /^Pid: (\d+)/m && Updates::is_replaced($1) }

# Whether a balancer's HAProxy still runs, though its stats socket was deleted. A reload gives it a
# new socket, and ends no connection.
sub find_orphan {
    my ($id, $path) = @{$_[0]}{qw(id path)};
    return 0 if -S "$path.sock";
    my ($unit) = units($id);
    my ($pid) = `systemctl show --property=MainPID $unit` =~ /=([1-9]\d*)/ or return 0;
    save("$path.pid", "$pid\n");
    return $_[0]{is_orphan} = 1;
}

# Returns the balancers that can be loaded, and marks as failed those whose address and port another
# program has bound. HAProxy would share that port with it, or stall its other listeners.
sub without_conflicts {
    return @_ if !@_ || is_taking_over();
    my %taken = map { (split)[3] =~ tr/[]//dr => 1 } `ss --no-header --listening --tcp --numeric`;
    return grep {
        my %own = map { $_ => 1 } sockets(slurp("$_->{path}.loaded"));
        my @taken = grep { $taken{$_} } sockets($_->{file});
        my ($socket) = @taken && find_orphan($_) ? () : grep { !$own{$_} } @taken;
        fail($_, "another program listens on $socket") if $socket;
        !$socket;
    } @_;
}

sub prepare_start {
    my ($balancer) = @_;
    my $folder = join '', "$UNITS/", units($balancer->{id}), '.d';
    mkdir $_ for $folder, "$UNITS/mooring-.slice.d";
    save("$UNITS/mooring-.slice.d/share.conf", $SLICE);
    save("$folder/slice.conf", "[Service]\nSlice=mooring-$balancer->{namespace}.slice\n");
    put("$balancer->{path}.health", "1\n");
}

sub prepare_reload {
    my ($id, $path) = @{$_[0]}{qw(id path)};
    put("$path.health", ask($id, 'show servers state') || "1\n");
    my ($pid) = split ' ', slurp("$path.pid");
    my @old = (old_pids($id), $pid // ());
    # For `mooring hosts connections`, which cannot ask a process that has been replaced.
    my %is_old = map { $_ => 1 } @old;
    my @sessions = grep { /^(\d+)/ && $is_old{$1} } split /^/, slurp("$path.sessions");
    push @sessions, map {"$pid $_\n"} (ask($id, 'show sess') // '') =~ /(src=\S+ fe=\S+ be=\S+ srv=\S+)/g if $pid;
    put("$path.sessions", join '', @sessions);
    kill 'KILL', shift @old while @old > $MOST_OLD_PROCESSES;
    save("$path.old", "@old\n");
}

# Starts or reloads one batch of balancers, and records each result.
sub load {
    my (@starting, @reloading);
    my $spare = spare_kib();
    for my $balancer (@_) {
        unlink "$balancer->{path}.log";
        if ($balancer->{info} || $balancer->{is_orphan}) {
            prepare_reload($balancer);
            push @reloading, $balancer;
        } elsif ($spare >= $balancer->{kib}) {
            $spare -= $balancer->{kib};
            prepare_start($balancer);
            push @starting, $balancer;
        } else {
            fail($balancer, 'the host lacks the memory');
        }
    }
    my @masked = grep { is_masked($_) } map { $_->{id} } @_;
    systemctl($_, @masked) for 'unmask', 'unmask --runtime';
    systemctl('restart', map { $_->{id} } @starting);
    systemctl('reload', map { $_->{id} } @reloading);
    for my $balancer (@starting, @reloading) {
        my ($id, $path) = @$balancer{qw(id path)};
        # Emptied, so that a restart after a crash does not load stale health.
        put("$path.health", "1\n");
        my $info = ask($id, 'show info') // '';
        my ($old_pid, $pid) = map { /^Pid: (\d+)/m ? $1 : 0 } $balancer->{info}, $info;
        if ($pid != $old_pid && description($info) eq description($balancer->{file}) && update_servers($balancer)) {
            succeed($balancer);
            next;
        }
        systemctl($_, $id) for $pid ? () : qw(stop reset-failed);
        fail($balancer, alert(slurp("$path.log")));
    }
}

sub put_into_effect {
    my @unloaded;
    for my $balancer (@_) {
        my ($path, $file) = @$balancer{qw(path file)};
        my $is_alike = without_servers(slurp("$path.cfg")) eq without_servers($file);
        save("$path.cfg", $file);
        $balancer->{info} = ask($balancer->{id}, 'show info');
        if (!defined $balancer->{info}) {
            fail($balancer, 'HAProxy does not answer');
        # The servers are updated even if the reload then fails, so that a released node port is
        # closed.
        } elsif ($balancer->{info} && update_servers($balancer) && $is_alike
            && description($balancer->{info}) eq description($file) && !is_replaced($balancer->{info})) {
            succeed($balancer);
        } else {
            push @unloaded, $balancer;
        }
    }
    @unloaded = without_conflicts(@unloaded);
    load(splice @unloaded, 0, $STARTS_AT_ONCE) while @unloaded;
}

sub remove {
    systemctl($_, @_) for qw(stop reset-failed);
    for my $id (@_) {
        my $folder = join '', "$UNITS/", units($id), '.d';
        unlink "$folder/slice.conf", map {"$PROXIES/$id.$_"} qw(loaded failed health old sessions log pid sock cfg);
        rmdir $folder;
    }
}

# Updates the balancers that $is_due selects, and removes those that the release no longer has.
sub converge {
    my ($is_due) = @_;
    my $lock = take_lock('proxies');
    my $balancers = balancers();
    opendir(my $files, $PROXIES) or die "cannot read $PROXIES: $!\n";
    remove(grep { !$balancers->{$_} } map { /^(\w+)\.cfg$/ } readdir $files);
    put_into_effect(grep { $is_due->($_) } @$balancers{sort keys %$balancers});
    # keepalived gives the addresses up only if this host can run no balancer at all.
    my @running = grep { slurp("$_->{path}.failed") !~ /^stopped/ } values %$balancers;
    save("$RUN/haproxy-down", %$balancers && !@running && !is_taking_over() ? "1\n" : "0\n");
}

sub has_changed {
    my ($path, $file) = @{$_[0]}{qw(path file)};
    return slurp("$path.cfg") ne $file || !-e "$path.failed" && slurp("$path.loaded") ne $file;
}

# The IDs of the balancers that need repair. This runs with no lock, so that a hung HAProxy delays
# no change.
sub inspect {
    my ($pass) = @_;
    my ($balancers, $index, %due) = (balancers(), 0);
    my $groups = int(keys(%$balancers) / $UPDATES_AT_ONCE) + 1;
    for my $balancer (@$balancers{sort keys %$balancers}) {
        my $checks_update = ($index++ + $pass) % $groups == 0;
        my ($id, $path) = @$balancer{qw(id path)};
        my $info = ask($id, 'show info') // ask($id, 'show info');
        systemctl('kill --signal=KILL', $id) if !defined $info;
        my $failed_at = (stat "$path.failed")[9];
        $due{$id} = has_changed($balancer) || ($failed_at
            ? abs(time - $failed_at) >= $RETRY_SECONDS
            : defined $info && (description($info) ne description($balancer->{file}) || $checks_update && is_replaced($info)));
    }
    return \%due;
}

sub check {
    my @balancers = values %{balancers()};
    # Each balancer is about to get the higher default limit, and must then be within its
    # namespace's share.
    my $kib = 0;
    $kib += ($_->{kib} + $DEFAULT_LIMIT_KIB) * 4 / 3 for @balancers;
    my $mib = int(($kib + $RESERVED_KIB) / 1024) + 1;
    $kib <= spare_kib() or die "it lacks the memory to give each balancer an HAProxy of its own: $mib MiB must be free\n";
    for my $balancer (@balancers) {
        put("$PROXIES/draft", $balancer->{file});
        my $output = `haproxy -c -f $PROXIES/draft 2>&1`;
        die "balancer $balancer->{id}: ", alert($output), "\n" if $?;
    }
    unlink "$PROXIES/draft";
}

my ($mode, @arguments) = @ARGV;
if ($mode eq 'apply') {
    converge(\&has_changed);
} elsif ($mode eq 'always') {
    for (my $pass = 0;; $pass++) {
        eval { my $due = inspect($pass); converge(sub { $due->{$_[0]{id}} }); 1 } or warn $@;
        Updates::exit_if_replaced();
        sleep 3;
    }
} elsif ($mode eq 'check') {
    check();
} elsif ($mode eq 'ask') {
    print ask(@arguments[0, 1], 5) // '';
} else {
    die "there is no mode $mode\n";
}
